from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal, cast

from django.db.models import Prefetch, QuerySet
from django.utils import timezone
from msgspec import Meta, Struct
from msgspec.structs import asdict
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body
from core.api.schema import documented, page_of
from core.api.views import Endpoint
from gpubroker.decoding import Line, Strict, convert
from gpubroker.hardware.classes import GpuClass
from gpubroker.hardware.merge import Facts
from gpubroker.protocol.sync import SESSION_HEADER
from sites import actions
from sites.api.sites import acting_as, own_site
from sites.models import Flag, Gpu, Node, Site


class NodeGpu(GpuClass, frozen=True, kw_only=True):
    """`state` is null for a working GPU at a batch site, whose batch system alone knows."""

    id: str
    state: Literal["free", "busy", "out_of_service"] | None
    used_mib: int | None
    outside_mib: int
    healthy: bool
    withdrawn_reason: str | None
    bookings: int
    source: str
    model_source: str | None
    age_s: int
    missing_since: datetime | None


class NodeDetail(Struct):
    name: str
    site: str
    state: str
    flags: list[Flag]
    quarantine_reason: str | None
    unavailable: str | None
    enrolled: bool
    source: str
    observed_at: datetime
    age_s: int
    cpus: float | None
    memory_mib: int | None
    cpu_arch: str | None
    runtimes: list[str]
    gpus: list[NodeGpu]
    missing_gpus: list[NodeGpu]


class NodeSnapshot(Struct):
    taken_at: datetime
    differences: list[str]
    facts: Facts


class NodeChange(Strict, frozen=True):
    state: Literal["online", "draining"]


class GpuChoice(Strict, frozen=True):
    gpu: Line


class Withdrawal(GpuChoice, frozen=True):
    reason: Annotated[Line, Meta(min_length=1)]


class NodeEndpoint(Endpoint[Node]):
    """A worker node and the devices on it that can be allocated."""

    queryset = Node.objects.none()
    lookup_field = ordering = "name"
    filterset_fields = ["state"]
    noun = "node"

    @cached_property
    def site(self) -> Site:
        name = self.kwargs["site"]
        if site := Site.objects.visible_to(self.caller).filter(name=name).first():
            return site
        raise self.not_found(name, "site")

    def get_queryset(self) -> QuerySet[Node]:
        if getattr(self, "swagger_fake_view", False):
            return self.queryset
        gpus = (
            Gpu.objects.order_by("position").select_related("status").prefetch_related("gpu_class")
        )
        return self.site.nodes.select_related("status").prefetch_related(Prefetch("gpus", gpus))

    @documented(gives=NodeDetail, operation_id="sites_nodes_list")
    def list(self, request: Request, site: str) -> Response:
        return self.page(self.get_queryset(), _detail)

    @documented(gives=NodeDetail)
    def retrieve(self, request: Request, site: str, name: str) -> Response:
        return self._shown()

    @documented(takes=NodeChange, gives=NodeDetail)
    def partial_update(self, request: Request, site: str, name: str) -> Response:
        """Drain a node, so that it finishes its work and takes no more, or resume it."""
        own_site(self, site)
        actions.set_node_state(
            self.get_object(), convert(json_body(request), NodeChange).state, self.actor
        )
        return self._shown()

    @documented(status=204)
    def destroy(self, request: Request, site: str, name: str) -> Response:
        """Forget a node that runs nothing. Its next report creates it afresh.

        Its agent's enrolment ends too, if that agent or a manager asks.
        """
        own, node = own_site(self, site), self.get_object()
        is_its_agent = request.headers.get(SESSION_HEADER) and acting_as(self, own, name)
        may_reset = bool(is_its_agent) or self.caller.manages(own.pk)
        actions.remove_node(node, self.actor, with_its_agent=may_reset)
        return Response(status=204)

    @documented(gives=NodeDetail)
    @action(["POST"], detail=True)
    def release(self, request: Request, site: str, name: str) -> Response:
        """Lift a quarantine."""
        actions.release_quarantine(self._managed(), self.actor)
        return self._shown()

    @documented(takes=Withdrawal, gives=NodeDetail)
    @action(["POST"], detail=True, url_path="withdraw-gpu")
    def withdraw_gpu(self, request: Request, site: str, name: str) -> Response:
        """Take one GPU out of service. Jobs that are on it carry on."""
        node, withdrawal = self._managed(), convert(json_body(request), Withdrawal)
        actions.withdraw(self._gpu(node, withdrawal), self.actor._replace(reason=withdrawal.reason))
        return self._shown()

    @documented(takes=GpuChoice, gives=NodeDetail)
    @action(["POST"], detail=True, url_path="restore-gpu")
    def restore_gpu(self, request: Request, site: str, name: str) -> Response:
        node = self._managed()
        actions.restore(self._gpu(node, convert(json_body(request), GpuChoice)), self.actor)
        return self._shown()

    @documented(gives=NodeDetail)
    @action(["POST"], detail=True, url_path="forget-missing-gpus")
    def forget_missing_gpus(self, request: Request, site: str, name: str) -> Response:
        actions.forget_missing_gpus(self._managed(), self.actor)
        return self._shown()

    @documented(gives=page_of(NodeSnapshot))
    @action(["GET"], detail=True, ordering="-id")
    def snapshots(self, request: Request, site: str, name: str) -> Response:
        """The node's history, newest first: one entry for each change."""
        return self.page(
            self.get_object().snapshots.all(),
            lambda each: NodeSnapshot(each.taken_at, each.differences, each.facts),
        )

    def _shown(self) -> Response:
        return Response(_detail(self.get_object()))

    def _managed(self) -> Node:
        self.require(self.caller.manages(self.site.pk), "the site's managers")
        return self.get_object()

    def _gpu(self, node: Node, choice: GpuChoice) -> Gpu:
        if gpu := node.gpus.filter(device_id=choice.gpu).first():
            return gpu
        raise self.not_found(choice.gpu, "GPU")


def _detail(node: Node) -> NodeDetail:
    age_s = int((timezone.now() - node.reported_at).total_seconds())
    gpus = [_gpu(gpu, node.source, age_s) for gpu in node.gpus.all()]
    return NodeDetail(
        name=node.name,
        site=node.site.name,
        state=node.state,
        flags=list(node.flags(node.gpus.all())),
        quarantine_reason=node.quarantine_reason or None,
        unavailable=node.unavailable or None,
        enrolled=node.status.is_enrolled,
        source=node.source,
        observed_at=node.reported_at,
        age_s=age_s,
        cpus=None if node.cpu_milli is None else node.cpu_milli / 1000,
        memory_mib=node.memory_mib,
        cpu_arch=node.cpu_arch or None,
        runtimes=node.runtimes,
        gpus=[gpu for gpu in gpus if not gpu.missing_since],
        missing_gpus=[gpu for gpu in gpus if gpu.missing_since],
    )


def _gpu(gpu: Gpu, source: str, age_s: int) -> NodeGpu:
    facts: dict[str, Any] = asdict(gpu.gpu_class.value)
    return NodeGpu(
        **facts,
        id=gpu.device_id,
        state=cast(Any, gpu.status.state) or None,
        used_mib=gpu.used_mib,
        outside_mib=gpu.outside_mib,
        healthy=gpu.healthy,
        withdrawn_reason=gpu.withdrawn_reason or None,
        bookings=gpu.bookings,
        source=source,
        model_source=gpu.model_source or None,
        age_s=age_s,
        missing_since=gpu.missing_since,
    )
