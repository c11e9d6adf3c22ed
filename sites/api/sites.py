from typing import Any

from django.contrib.auth.models import User
from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter
from msgspec import Struct
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body, whole_text_body
from core.api.schema import documented, one_or_many
from core.api.serializers import StrictSerializer
from core.api.views import Endpoint
from gpubroker.decoding import Line, Name, convert, read_each
from gpubroker.errors import in_field
from gpubroker.formats import READERS
from gpubroker.formats.accelerators import parse_accelerator
from gpubroker.formats.inventory import ImportOptions
from gpubroker.formats.node_map import read_node_map
from gpubroker.hardware.report import NodeReport, normalised, without_unknown_fields
from gpubroker.protocol.sync import SESSION_HEADER
from sites import executors
from sites.actions import remove_site, save_site, set_node_map
from sites.imports import Imported, apply_import, read_import
from sites.models import Executor, Site
from sites.monitoring import Outcome, store_reports

MOST_REPORTS = 1000

_IMPORT_PARAMETERS = [
    OpenApiParameter("node", description="For files that name no node."),
    OpenApiParameter("format", enum=list(READERS), description="Recognised if left out."),
    OpenApiParameter("partition", description="Take only this Slurm partition."),
    OpenApiParameter("accelerator", many=True, explode=True, description="type=MODEL,count=N"),
    OpenApiParameter("dry_run", bool, description="Say what would change, and change nothing."),
]
_IMPORT_NAMES = [parameter.name for parameter in _IMPORT_PARAMETERS]
_documented_import = documented(
    request={"application/octet-stream": OpenApiTypes.BINARY},
    gives=Imported,
    parameters=_IMPORT_PARAMETERS,
)


class Stored(Struct):
    nodes: list[Outcome]


class SiteSerializer(StrictSerializer[Site]):
    managers = serializers.SlugRelatedField(
        slug_field="username", many=True, required=False, queryset=User.objects.all()
    )

    class Meta:
        model = Site
        exclude = ["id", "ttl_s"]

    def to_representation(self, instance: Site) -> dict[str, Any]:
        return super().to_representation(instance) | {"report_ttl_s": instance.ttl_s}

    def create(self, validated_data: dict[str, Any]) -> Site:
        return self.update(Site(), validated_data)

    def update(self, instance: Site, validated_data: dict[str, Any]) -> Site:
        return save_site(instance, validated_data, self.context["view"].actor)


class SiteLookup(Endpoint[Site]):
    lookup_field = ordering = "name"
    noun = "site"

    def get_queryset(self) -> QuerySet[Site]:
        sites = Site.objects.visible_to(self.caller)
        return sites.prefetch_related("managers") if self.action == "list" else sites

    def managed_site(self) -> Site:
        site = self.get_object()
        self.require(self.caller.manages(site.pk), "the site's managers")
        return site


class SiteEndpoint(mixins.ListModelMixin, mixins.RetrieveModelMixin, SiteLookup):
    """A site declares whether it takes GPU jobs, and who picks the node."""

    serializer_class = SiteSerializer
    filterset_fields = ["state", "placement", "gpu_capable"]

    def create(self, request: Request) -> Response:
        self.require_admin()
        return self.created(request)

    def partial_update(self, request: Request, name: str) -> Response:
        site, fields = self.managed_site(), json_body(request)
        # A site's name decides where jobs and pilots go, so it is not a manager's to pick.
        if isinstance(fields, dict) and fields.keys() & {"name", "facility", "managers"}:
            self.require_admin()
        return self.patched(site, fields)

    def destroy(self, request: Request, name: str) -> Response:
        self.require_admin()
        remove_site(self.get_object(), self.actor)
        return Response(status=204)

    @documented(takes=one_or_many(NodeReport), gives=Stored)
    @action(["POST"], detail=True)
    def reports(self, request: Request, name: str) -> Response:
        """One node report or a list. Each replaces what its source last said of the node.

        Once a node's agent has enrolled, only it may measure the node or call it unavailable.
        """
        site, body = own_site(self, name), json_body(request)
        is_agents = bool(request.headers.get(SESSION_HEADER))
        read = (lambda data: _report(without_unknown_fields(data))) if is_agents else _report
        reports = read_each(body, read, MOST_REPORTS) if isinstance(body, list) else [read(body)]
        if is_agents:
            for node in {report.node for report in reports}:
                acting_as(self, site, node)
        else:
            its_own = [r.node for r in reports if r.source == "measured" or r.unavailable]
            executors.refuse_enrolled(site, its_own)
        return Response(Stored(store_reports(site, reports, "report", is_agents=is_agents)))

    @_documented_import
    @action(["POST"], detail=True, write_parameters=_IMPORT_NAMES)
    def imports(self, request: Request, name: str) -> Response:
        """A tool's output as the raw body."""
        return _import(self, request, name)

    @documented(gives=dict[Name, Line])
    @action(["GET"], detail=True, url_path="node-map")
    def node_map(self, request: Request, name: str) -> Response:
        """The GPU model to assume for each node whose reports name none."""
        entries = self.get_object().node_map.order_by("node_name")
        return Response(dict(entries.values_list("node_name", "model")))

    @documented(takes=dict[Name, Line], gives=dict[Name, Line])
    @node_map.mapping.put
    def put_node_map(self, request: Request, name: str) -> Response:
        site, node_map = own_site(self, name), read_node_map(json_body(request))
        set_node_map(site, node_map, self.actor)
        return Response(node_map)


class ImportEndpoint(Endpoint[Site]):
    write_parameters = _IMPORT_NAMES

    @_documented_import
    def create(self, request: Request) -> Response:
        """A file that declares sites, as CRIC's queue list does."""
        self.require_admin()
        return _import(self, request, None)


def own_site(view: Endpoint[Any], name: str) -> Site:
    """The site, if the caller may report and sync for it."""
    site = Site.named(name)
    allowed = view.caller.speaks_for(site.pk if site else 0)
    view.require(allowed, "the site's own token or its managers")
    if site is None:
        raise view.not_found(name, "site")
    return site


def acting_as(view: Endpoint[Any], site: Site, node: str | None) -> Executor | None:
    return executors.acting_as(
        site, node, view.caller, view.request.headers.get(SESSION_HEADER, "")
    )


def _report(data: object) -> NodeReport:
    return normalised(convert(data, NodeReport))


def _import(view: Endpoint[Site], request: Request, site_name: str | None) -> Response:
    query = request.query_params
    if site_name and not view.caller.is_admin:
        own_site(view, site_name)  # before any work is spent on the file
    with in_field("dry_run"):
        dry_run = convert(query.get("dry_run", False), bool, from_text=True)
    accelerators = tuple(map(parse_accelerator, query.getlist("accelerator")))
    options = ImportOptions(query.get("node"), query.get("partition"), accelerators)
    format_name, inventory = read_import(whole_text_body(request), options, query.get("format"))
    if inventory.sites:
        view.require_admin()
    site = own_site(view, site_name) if site_name and not inventory.sites else None
    return Response(apply_import(site, format_name, inventory, view.actor, dry_run=dry_run))
