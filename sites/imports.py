"""Applies a file that a format reader understood."""

from collections.abc import Sequence
from typing import Literal

from django.db import transaction
from msgspec import Struct

from core import journal
from core.journal import Actor
from core.locks import lock
from gpubroker.decoding import convert
from gpubroker.errors import InvalidInput
from gpubroker.formats import read_file
from gpubroker.formats.inventory import ImportOptions, Inventory, SiteDeclaration
from gpubroker.hardware.report import NodeReport, normalised
from sites.actions import save_site, set_node_map
from sites.models import Site
from sites.monitoring import Outcome, store_reports

_WHOLE_CLUSTERS = ("kubernetes", "slurm")


class SiteOutcome(Struct):
    site: str
    outcome: Literal["created", "changed", "unchanged"]
    gpu_capable: bool


class Imported(Struct):
    """With `dry_run`, what would have happened."""

    format: str
    dry_run: bool
    nodes: list[Outcome] = []
    sites: list[SiteOutcome] = []
    notes: list[str] = []


def read_import(
    data: bytes, options: ImportOptions, format_name: str | None
) -> tuple[str, Inventory]:
    """With no file, the declared accelerators are all there is to know of the node."""
    if data or not options.accelerators:
        return read_file(data, options, format_name)
    report = convert(
        {"node": options.node_name(), "accelerators": options.accelerators}, NodeReport
    )
    return "accelerators", Inventory([normalised(report)])


@transaction.atomic
def apply_import(
    site: Site | None, format_name: str, inventory: Inventory, by: Actor, *, dry_run: bool = False
) -> Imported:
    result = Imported(format_name, dry_run, notes=list(inventory.notes))
    if inventory.sites:
        lock(Site.objects.filter(name__in=[each.name for each in inventory.sites]))
        result.sites = [_declare(each, by, result.notes) for each in inventory.sites]
    elif site is None:
        raise InvalidInput(
            "this file describes nodes, so name the site that they belong to", "site"
        )
    elif inventory.node_map is not None:
        result.nodes = set_node_map(site, inventory.node_map, by)
        result.notes.append(
            f"the node map is replaced; nodes named in it: {len(inventory.node_map)}"
        )
    else:
        result.nodes = store_reports(site, inventory.nodes, format_name)
        result.notes += _advice(site, result.nodes)
        if format_name in _WHOLE_CLUSTERS and (absent := _absent(site, format_name, result.nodes)):
            result.notes.append(
                f"an earlier import also had {journal.listed(absent)}, which will count until "
                "its report expires; `gpubroker node remove` ends that now"
            )
        if names := [
            each.node for each in result.nodes if each.differences or each.outcome == "created"
        ]:
            journal.record(by, f"imported {format_name} for {journal.listed(names)}", site.pk)
    if dry_run:
        transaction.set_rollback(True)
    return result


def _declare(declared: SiteDeclaration, by: Actor, notes: list[str]) -> SiteOutcome:
    fields = {
        "gpu_capable": declared.gpu_capable,
        "gpu_only": declared.gpu_only,
        "state": declared.state,
        "facility": declared.facility,
    }
    stated = {name: value for name, value in fields.items() if value is not None}
    site = Site.objects.filter(name=declared.name).first() or Site(name=declared.name)
    if site.pk and site.placement != Site.PlacementMode.SITE:
        notes.append(f"{site} had device placement; its batch system now picks the node")
    stated["placement"] = Site.PlacementMode.SITE
    if site.pk and all(getattr(site, name) == value for name, value in stated.items()):
        return SiteOutcome(site.name, "unchanged", site.gpu_capable)
    outcome: Literal["created", "changed"] = "changed" if site.pk else "created"
    return SiteOutcome(site.name, outcome, save_site(site, stated, by).gpu_capable)


def _absent(site: Site, origin: str, outcomes: Sequence[Outcome]) -> list[str]:
    earlier = site.nodes.filter(reports__origin=origin).values_list("name", flat=True)
    return sorted(set(earlier).difference(each.node for each in outcomes))


def _advice(site: Site, outcomes: Sequence[Outcome]) -> list[str]:
    notes = []
    ignored = [each.node for each in outcomes if each.outcome == "ignored"]
    if ignored and (
        enrolled := [e.node_name for e in site.executors.filter(node_name__in=ignored)]
    ):
        notes.append(f"an agent measures {journal.listed(enrolled)}, so its own reports stand")
    if unnamed := [each.node for each in outcomes if each.unknown_model]:
        notes.append(
            f"the GPU model is unknown on {journal.listed(unnamed)}; name it in the node map"
        )
    if not site.gpu_capable and any(each.gpus for each in outcomes):
        notes.append(f"{site} is not marked gpu_capable, so it will be sent no GPU job")
    if site.placement == Site.PlacementMode.DEVICE and site.synced_at is None:
        notes.append(
            f"no agent has ever synced with {site}, so nothing there will run jobs yet: start "
            f"`gpubroker agent --site {site}` on each node or, for a batch system, set the site's "
            f"placement to `site` and start `gpubroker gateway --site {site}`"
        )
    return notes
