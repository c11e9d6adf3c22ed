"""What a manager should look at."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from django.db.models import (
    Exists,
    Model,
    OuterRef,
    Q,
    QuerySet,
)
from django.db.models.functions import Now
from django.utils.safestring import SafeString

from broker.admin.panels import Panel, address, badge, joined, link
from gpubroker.hardware.classes import GpuClass
from gpubroker.hardware.versions import parse_version
from jobs.models import Job
from sites.models import Executor, Gpu, Node, Site, Summary

Row = list[object]

_NAMED = 5
_A_FEW = 0.25  # of a site's GPUs


def _with_gpus(**condition: Any) -> Q:
    return Q(pk__in=Gpu.objects.filter(**condition).values("node"))


PROBLEMS = {
    "silent": (Q(status__is_live=False), "No recent report. Is the agent running?"),
    "quarantined": (
        ~Q(quarantine_reason=""),
        "Jobs kept failing to start. Mend it, then release it.",
    ),
    "missing_gpus": (_with_gpus(missing_since__isnull=False), "A GPU vanished from its reports."),
    "unhealthy": (_with_gpus(healthy=False), "A GPU is reported unhealthy."),
    "unknown_model": (_with_gpus(model_source=""), "Name the GPU model in the site's node map."),
}


def attention(site_ids: Collection[int] | None) -> Panel:
    def own(rows: QuerySet[Any], path: str = "site") -> QuerySet[Any]:
        return rows if site_ids is None else rows.filter(**{f"{path}__in": site_ids})

    sites = own(Site.objects.all(), "pk")
    rows = [
        *(_parked() if site_ids is None else ()),
        *_clashes(own(Executor.objects.select_related("site"))),
        *_nodes(own(Node.objects.prefetch_related("site")), site_ids),
        *_sites(sites),
        *islice(_lesser_nodes(sites.filter(placement=Site.PlacementMode.SITE)), _NAMED * 2),
        *_flagged(own(Job.objects.flagged())),
    ]
    return Panel("Needs attention", ["Problem", "Where", "What to know"], rows, "Nothing does.")


def _few(things: QuerySet[Any], all_of_them: str) -> SafeString | None:
    first = list(things[: _NAMED + 1])
    more = [link(all_of_them, f"all {things.count():,}")] if len(first) > _NAMED else []
    return joined([*map(_link, first[:_NAMED]), *more]) if first else None


def _link(thing: Model) -> SafeString:
    """Two sites may each have a node of one name."""
    name = f"{thing.site}/{thing}" if isinstance(thing, Node) else f"{thing}"
    return link(address(type(thing), thing.pk), name)


def _nodes(nodes: QuerySet[Node], site_ids: Collection[int] | None) -> Iterator[Row]:
    one_site = {"site": next(iter(site_ids))} if site_ids and len(site_ids) == 1 else {}
    for problem, (condition, advice) in PROBLEMS.items():
        if where := _few(nodes.filter(condition), address(Node, problem=problem, **one_site)):
            yield [badge(problem), where, advice]


def _sites(sites: QuerySet[Site]) -> Iterator[Row]:
    has_gpus = Exists(Gpu.objects.filter(node__site=OuterRef("pk"), missing_since=None))
    has_nodes = Exists(Node.objects.filter(site=OuterRef("pk")))
    if where := _few(sites.filter(has_gpus, gpu_capable=False), address(Site)):
        yield [badge("not GPU capable"), where, "It reports GPUs, but is sent no GPU job."]
    if where := _few(sites.filter(has_nodes, synced_at=None), address(Site)):
        yield [
            badge("never synced"),
            where,
            "Nothing will run there until an agent or gateway does.",
        ]


def _lesser_nodes(batch_sites: QuerySet[Site]) -> Iterator[Row]:
    """A batch system may put a job anywhere, so a few lesser nodes turn jobs away from all."""
    by_site = defaultdict[int, list[Summary]](list)
    site_ids = list(batch_sites.values_list("pk", flat=True))
    for row in Summary.objects.filter(site__in=site_ids, gpus__gt=0).prefetch_related("gpu_class"):
        by_site[row.site_id].append(row)
    for rows in by_site.values():
        usual, total = max(rows, key=lambda row: row.gpus), sum(row.gpus for row in rows)
        for row in (each for each in rows if each.gpus <= total * _A_FEW):
            if lacks := list(_lacks(row.gpu_class.value, usual.gpu_class.value)):
                gpus = Gpu.objects.filter(node__site=row.site_id, gpu_class=row.gpu_class)
                nodes = _few(
                    Node.objects.filter(pk__in=gpus.values("node")), address(Node, site=row.site_id)
                )
                advice = f"Jobs that ask for {' or '.join(lacks)} pass all of {row.site} by."
                yield [badge("bars its site"), nodes, advice]


def _lacks(gpu: GpuClass, usual: GpuClass) -> Iterator[str]:
    if gpu.name != usual.name:
        yield usual.name
    if (gpu.sold_gb or 0) < (usual.sold_gb or 0):
        yield f"{usual.sold_gb}GB"
    for name, own, others in (("CUDA", gpu.cuda, usual.cuda), ("driver", gpu.driver, usual.driver)):
        if parse_version(own or "0") < parse_version(others or "0"):
            yield f"{name} {others}"


def _parked() -> Iterator[Row]:
    if first := Job.objects.parked().order_by("parked_until").first():
        where = _few(Job.objects.parked(), address(Job, problem="parked"))
        yield [badge("parked"), where, f"The broker failed, and will retry: {first.parked_because}"]


def _clashes(executors: QuerySet[Executor]) -> Iterator[Row]:
    for each in executors.filter(clash_shown_until__gt=Now()).order_by("pk")[: _NAMED * 2]:
        where = link(
            address(Executor, site=each.site_id), f"{each.site}/{each.node_name or 'gateway'}"
        )
        advice = (
            f"It is enrolled on the host {each.host}. Another, on {each.clash}, was refused its "
            "name. Rename that one or, if it is a replacement, reset the name."
        )
        yield [badge("name clash"), where, advice]


def _flagged(jobs: QuerySet[Job]) -> Iterator[Row]:
    if where := _few(jobs, address(Job, problem="flagged")):
        yield [badge("silent gateway"), where, "Start the gateway, or settle each job."]
