from typing import Any

from django.contrib import admin
from django.db.models import Prefetch
from django.http import Http404, HttpRequest
from django.shortcuts import redirect

from broker.admin.base import Action, ScopedAdmin, SiteFilter
from broker.admin.panels import address, badge, bar, joined, link, link_to
from jobs.models import Allocation, Job
from sites import actions
from sites.models import Gpu, Node

ALLOCATIONS = Prefetch("allocations", Allocation.objects.select_related("attempt"))


@admin.register(Gpu)
class GpuAdmin(ScopedAdmin):
    site_path = "node__site"
    list_display = ["device_id", "on_node", "card", "status", "memory", "jobs"]
    list_filter = [SiteFilter, "healthy"]
    allowed_lookups = ["healthy__exact"]
    search_fields = ["^device_id", "=node__name"]
    search_help_text = "The start of a GPU's id, or a node's name."
    ordering = ["pk"]
    sortable_by = ()
    object_actions = [
        Action(
            "withdraw",
            "Withdraw",
            "It takes no new work. Jobs that are on it carry on.",
            lambda gpu, asked: actions.withdraw(gpu, asked.by),
            in_bulk=True,
        ),
        Action(
            "restore",
            "Restore",
            "It takes work again.",
            lambda gpu, asked: actions.restore(gpu, asked.by),
            in_bulk=True,
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> Any:
        return (
            super().get_queryset(request).prefetch_related("node__site", "gpu_class", ALLOCATIONS)
        )

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> Any:
        if (gpu := self.get_object(request, object_id)) is None:
            raise Http404
        return redirect(address(Node, gpu.node_id))

    @admin.display(description="Node")
    def on_node(self, gpu: Gpu) -> str:
        return joined([gpu.node.site, link_to(gpu.node)], " / ")

    @admin.display(description="Model")
    def card(self, gpu: Gpu) -> str:
        return gpu.gpu_class.value.title

    def status(self, gpu: Gpu) -> str:
        if gpu.withdrawn_reason:
            return joined([badge("withdrawn"), gpu.withdrawn_reason], " ")
        if gpu.missing_since or not gpu.healthy:
            return badge("missing" if gpu.missing_since else "unhealthy")
        if gpu.bookings or gpu.outside_mib:
            return badge("busy" if gpu.bookings else "outside use")
        return badge(_closed_because(gpu.node) or "free")

    def memory(self, gpu: Gpu) -> str:
        if not (total := gpu.gpu_class.value.vram_mib):
            return "unknown"
        booked = sum(each.share_mib or total for each in gpu.allocations.all())
        used = "" if gpu.used_mib is None else f", {gpu.used_mib:,} used"
        return bar(
            {"busy": booked, "bad": gpu.outside_mib},
            total,
            f"{booked:,} of {total:,} MiB booked{used}",
        )

    def jobs(self, gpu: Gpu) -> str:
        ids = [each.attempt.job_id for each in gpu.allocations.all()]
        return joined(link(address(Job, job_id), job_id) for job_id in ids)


def _closed_because(node: Node) -> str:
    return next(node.flags([]), "" if node.state == Node.State.ONLINE else node.state)
