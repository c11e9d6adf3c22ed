from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from django.contrib import admin
from django.db.models import Prefetch, QuerySet
from django.http import HttpRequest

from broker.admin.attention import PROBLEMS
from broker.admin.base import Action, ScopedAdmin, SiteFilter
from broker.admin.executors import RESET_ADVICE
from broker.admin.gpus import CLAIMS, GpuAdmin
from broker.admin.journal import journal_panel
from broker.admin.panels import Panel, address, ago, badge, bar, facts, joined, link, link_to, when
from core.models import Entry
from jobs.models import Allocation, Job
from sites import actions, executors
from sites.models import Gpu, Node, Site


class ProblemFilter(admin.SimpleListFilter):
    title, parameter_name = "problem", "problem"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name.replace("_", " ")) for name in PROBLEMS]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Node]) -> QuerySet[Node]:
        problem = PROBLEMS.get(self.value() or "")
        return queryset.filter(problem[0]) if problem else queryset


def _state(name: str, explanation: str, state: str) -> Action:
    return Action(
        name,
        name.capitalize(),
        explanation,
        lambda node, asked: actions.set_node_state(node, state, asked.by),
        applies=lambda node: node.state != state,
        in_bulk=True,
    )


@admin.register(Node)
class NodeAdmin(ScopedAdmin):
    list_display = ["name", "site", "condition", "cards", "busy", "source", "reported"]
    list_filter = [SiteFilter, ProblemFilter, "state"]
    allowed_lookups = ["problem", "state__exact"]
    search_fields = ["name"]
    ordering = ["site_id", "name"]
    object_actions = [
        _state("drain", "Running jobs finish, and no more come.", Node.State.DRAINING),
        _state("resume", "The node takes jobs again.", Node.State.ONLINE),
        Action(
            "release",
            "Release from quarantine",
            "Its earlier failures are forgotten.",
            lambda node, asked: actions.release_quarantine(node, asked.by),
            applies=lambda node: node.quarantine_reason,
            in_bulk=True,
        ),
        Action(
            "forget",
            "Forget missing GPUs",
            "For cards that were taken out on purpose.",
            lambda node, asked: actions.forget_missing_gpus(node, asked.by),
            applies=lambda node: any(gpu.missing_since for gpu in node.gpus.all()),
        ),
        Action(
            "reset",
            "Reset its agent",
            RESET_ADVICE,
            lambda node, asked: executors.reset(node.site, node.name, asked.by),
            applies=lambda node: node.status.is_enrolled,
        ),
        Action(
            "remove",
            "Remove",
            "Its history goes too. A new report brings it back.",
            lambda node, asked: actions.remove_node(node, asked.by, with_its_agent=True),
            in_bulk=True,
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> Any:
        return (
            super()
            .get_queryset(request)
            .prefetch_related(
                "status",
                Prefetch(
                    "gpus", Gpu.objects.select_related("status").prefetch_related("gpu_class")
                ),
            )
        )

    def panels(self, request: HttpRequest, node: Node) -> Iterator[Panel]:
        live = Allocation.objects.filter(ended_at=None, node=node).order_by("pk")
        agent = node.site.executors.filter(node_name=node.name).first()
        yield facts(
            "Node",
            {
                "Site": link_to(node.site),
                "State": self.condition(node),
                "Agent": f"on {agent.host}, heard {ago(agent.seen_at)}"
                if agent
                else "none enrolled",
                "Name also tried from": agent and agent.recent_clash,
                "Quarantined": node.quarantine_reason,
                "Unavailable": node.unavailable,
                "Last report": f"{ago(node.reported_at)} ({node.source})",
                "CPUs": _booked(
                    sum(each.cpu_milli for each in live), node.cpu_milli, 1000, node.cpu_arch
                ),
                "Memory": _booked(
                    sum(each.memory_mib for each in live), node.memory_mib, 1024, "GiB"
                ),
                "Containers": ", ".join(node.runtimes),
                "Jobs": joined(
                    link(address(Job, each.job_id), f"#{each.job_id}") for each in live[:100]
                ),
            },
        )
        yield self._gpus(node)
        snapshots = node.snapshots.defer("facts").order_by("-pk")[:20]
        rows = [
            [when(each.taken_at), "; ".join(each.differences) or "first seen"] for each in snapshots
        ]
        yield Panel("What changed", ["When", "Change"], rows, half=True)
        yield replace(journal_panel(Entry.objects.filter(node_id=node.pk)), half=True)

    def _gpus(self, node: Node) -> Panel:
        shown = cast(GpuAdmin, self.admin_site.get_model_admin(Gpu))
        rows = []
        for gpu in node.gpus.order_by("position").prefetch_related("gpu_class", "status", CLAIMS):
            known, verb = gpu.gpu_class.value, "restore" if gpu.withdrawn_reason else "withdraw"
            versions = f"CUDA {known.cuda or 'unknown'}, driver {known.driver or 'unknown'}"
            named_by = f"; model from {gpu.model_source.replace('_', ' ')}" * (
                gpu.model_source not in ("", node.source)
            )
            rows.append(
                [
                    gpu.device_id,
                    joined([known.model or "unknown model", versions], "\n"),
                    shown.condition(gpu),
                    shown.memory(gpu),
                    shown.jobs(gpu),
                    f"{node.source}, {ago(gpu.missing_since or node.reported_at)}{named_by}",
                    link(shown.action_url(verb, gpu.pk), verb.capitalize()),
                ]
            )
        return Panel("GPUs", ["Id", "Model", "State", "Memory", "Jobs", "Source", ""], rows)

    @admin.display(description="State")
    def condition(self, node: Node) -> str:
        flags: list[str] = [*node.flags(node.gpus.all())]
        if node.site.state != Site.State.ONLINE:
            flags.append(f"site {node.site.state}")
        elif not node.status.closed_because:
            flags.insert(0, "online")
        return joined(map(badge, flags + ["draining"] * (node.state == Node.State.DRAINING)), " ")

    @admin.display(description="GPUs")
    def cards(self, node: Node) -> str:
        titles = Counter(
            gpu.gpu_class.value.title for gpu in node.gpus.all() if not gpu.missing_since
        )
        return ", ".join(f"{count} x {title}" for title, count in titles.items()) or "none"

    @admin.display(description="Busy")
    def busy(self, node: Node) -> str:
        states = Counter(gpu.status.state for gpu in node.gpus.all())
        if not states or states[""]:
            return "ask its batch system" if states else ""
        parts = {"busy": states["busy"], "bad": states["out_of_service"]}
        out = f", {states['out_of_service']} out" * bool(states["out_of_service"])
        return bar(parts, states.total(), f"{states['busy']} of {states.total()}{out}")

    @admin.display(ordering="reported_at")
    def reported(self, node: Node) -> str:
        return ago(node.reported_at)


def _booked(booked: int, total: int | None, unit: int, words: str) -> str:
    if total is None:
        return "unknown"
    return bar({"busy": booked}, total, f"{booked / unit:.4g} of {total / unit:.4g} {words} booked")
