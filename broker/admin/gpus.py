from typing import Any

from django.contrib import admin
from django.db.models import Prefetch
from django.http import Http404, HttpRequest
from django.shortcuts import redirect

from broker.admin.base import Action, ScopedAdmin, SiteFilter
from broker.admin.panels import address, badge, bar, joined, link, link_to
from core.locks import lock
from jobs.models import DeviceClaim, Job
from sites import actions
from sites.models import Gpu, Node

CLAIMS = Prefetch("claims", DeviceClaim.objects.select_related("allocation"))


@admin.register(Gpu)
class GpuAdmin(ScopedAdmin):
    site_path = "node__site"
    list_display = ["device_id", "on_node", "card", "condition", "memory", "jobs"]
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
            super()
            .get_queryset(request)
            .prefetch_related("node__site", "gpu_class", "status", CLAIMS)
        )

    def lock_all(self, pks: list[int]) -> None:
        lock(Node.objects.filter(pk__in=Gpu.objects.filter(pk__in=pks).values("node")))
        super().lock_all(pks)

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

    @admin.display(description="State")
    def condition(self, gpu: Gpu) -> str:
        status = gpu.status
        why = status.closed_because.replace("_", " ") or "outside use" * bool(gpu.outside_mib)
        remarks = filter(None, [why, gpu.withdrawn_reason])
        return joined([badge(status.state or "in batch system"), ": ".join(remarks)], " ")

    def memory(self, gpu: Gpu) -> str:
        if not (total := gpu.gpu_class.value.vram_mib):
            return "unknown"
        booked = sum(each.share_mib or total for each in gpu.claims.all())
        used = "" if gpu.used_mib is None else f", {gpu.used_mib:,} used"
        return bar(
            {"busy": booked, "bad": gpu.outside_mib},
            total,
            f"{booked:,} of {total:,} MiB booked{used}",
        )

    def jobs(self, gpu: Gpu) -> str:
        ids = [each.allocation.job_id for each in gpu.claims.all()]
        return joined(link(address(Job, job_id), f"#{job_id}") for job_id in ids)
