from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, OuterRef, Subquery
from django.http import HttpRequest
from django.shortcuts import redirect

from broker.admin.attention import attention
from broker.admin.base import ScopedAdmin
from broker.admin.fields import text_field
from broker.admin.journal import journal_panel
from broker.admin.panels import Panel, address, ago, badge, facts, joined, link
from broker.admin.site_actions import SITE_ACTIONS
from broker.models import Token
from core.journal import Actor
from core.models import Entry
from gpubroker.errors import Conflict
from jobs.admissions import admitted
from jobs.models import Job
from sites.actions import changing_placement, save_site
from sites.models import Executor, Gpu, Node, Site

_IDENTITY = ["name", "facility", "managers"]


class SiteForm(forms.ModelForm):  # type: ignore[type-arg]
    reason = text_field(required=False, help_text="Kept in the journal, with your name.")

    def clean_placement(self) -> str:
        if self.instance.pk and "placement" in self.changed_data:
            try:
                changing_placement.send(Site, site=self.instance)
            except Conflict as error:
                raise forms.ValidationError(f"{error}") from None
        return f"{self.cleaned_data['placement']}"

    def clean_reason(self) -> str:
        if self.instance.pk and not self.cleaned_data["reason"]:
            raise forms.ValidationError("Say why, for whoever wonders later.")
        return f"{self.cleaned_data['reason']}"


@admin.register(Site)
class SiteAdmin(ScopedAdmin):
    site_path = "pk"
    form = SiteForm
    object_actions = SITE_ACTIONS
    list_display = ["name", "status", "placement", "gpu_capable", "nodes", "max_gpus", "last_sync"]
    list_filter = ["state", "placement", "gpu_capable"]
    allowed_lookups = [f"{name}__exact" for name in list_filter]
    search_fields = ["name"]
    autocomplete_fields = ["managers"]

    def get_queryset(self, request: HttpRequest) -> Any:
        nodes = Node.objects.filter(site=OuterRef("pk")).values("site").annotate(n=Count("pk"))
        return super().get_queryset(request).annotate(node_count=Subquery(nodes.values("n")))

    def get_fieldsets(self, request: HttpRequest, obj: Site | None = None) -> Any:
        takes = ["placement", "gpu_capable", "gpu_only", "sharing", "has_apptainer"]
        fields = [*takes, "max_gpus", "max_cpu_jobs", "report_ttl_s", "lease_s", "max_grace_s"]
        identity = _IDENTITY if request.user.is_superuser else []
        return [("Settings", {"fields": [*identity[:1], *fields, *identity[1:], "reason"]})]

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        return {"gpu_capable": True}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return bool(request.user.is_superuser)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        names = form.changed_data if change else form.cleaned_data
        fields = {name: form.cleaned_data[name] for name in names if name != "reason"}
        obj.pk = save_site(
            obj, fields, Actor(request.user.get_username(), form.cleaned_data["reason"])
        ).pk

    def response_add(self, request: HttpRequest, obj: Site, post_url_continue: Any = None) -> Any:
        return redirect(address(Site, obj.pk))

    def panels(self, request: HttpRequest, site: Site) -> Iterator[Panel]:
        lists = {
            "nodes": Node,
            "GPUs": Gpu,
            "executors": Executor,
            "jobs": Job,
            "tokens": Token,
            "journal": Entry,
        }
        yield facts(
            "Now",
            {
                "State": badge(site.state),
                "Last sync": ago(site.synced_at),
                "Takes": ", ".join(admitted(site)) or "every project",
                "See its": joined(
                    link(address(model, site=site.pk), name) for name, model in lists.items()
                ),
            },
            half=True,
        )
        yield replace(attention([site.pk]), half=True)
        yield _summary(site)
        yield journal_panel(Entry.objects.filter(site_id=site.pk))

    @admin.display(description="State", ordering="state")
    def status(self, site: Site) -> str:
        return badge(site.state)

    def nodes(self, site: Any) -> str:
        return link(address(Node, site=site.pk), site.node_count or 0)

    def last_sync(self, site: Site) -> str:
        return ago(site.synced_at)


def _summary(site: Site) -> Panel:
    rows = []
    for row in site.summary.prefetch_related("gpu_class").order_by("-gpus"):
        gpu = row.gpu_class.value
        vram = f"{gpu.sold_gb}GB ({gpu.vram_mib} MiB)" if gpu.vram_mib else None
        model = gpu.model and gpu.model + " (MIG)" * gpu.mig
        known = (model, vram, gpu.microarchitecture, gpu.compute_capability, gpu.cuda, gpu.driver)
        counts = (row.nodes, row.free, row.busy, row.out_of_service)
        rows.append([*(value or "unknown" for value in known), *counts])
    headings = ["Model", "VRAM", "Microarchitecture", "Capability", "CUDA", "Driver"]
    headings += ["Live nodes", "Free", "Busy", "Out of service"]
    return Panel(
        "GPU summary",
        headings,
        rows,
        "No node has reported a GPU. Import a file, or issue a token and start an agent.",
    )
