"""What people do to sites, nodes and GPUs. The API and the admin both come through here."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, ProtectedError, QuerySet
from django.dispatch import Signal

from core import changes, journal
from core.journal import Actor
from core.locks import lock
from core.models import Topic
from gpubroker.errors import Conflict
from sites import monitoring
from sites.models import Executor, Gpu, Node, Site

_PILOTS_AT_ONCE = 200

# Sent with the locked `node`. A receiver raises Conflict to keep it.
removing_node = Signal()
# Likewise with the locked `site`.
changing_placement = Signal()


@transaction.atomic
def save_site(site: Site, fields: Mapping[str, Any], by: Actor) -> Site:
    """Adds the site, or changes these fields of it and no others."""
    if site.pk:
        site = Site.objects.select_for_update(no_key=True).get(pk=site.pk)
    before = journal.settings_of(site) if site.pk else None
    if site.pk and fields.get("placement", site.placement) != site.placement:
        changing_placement.send(Site, site=site)
    for name, value in fields.items():
        if name != "managers":
            setattr(site, name, value)
    site.save()
    if "managers" in fields:
        site.managers.set(fields["managers"])
    journal.record_edit(by, site, before, site.pk)
    return site


@transaction.atomic
def remove_site(site: Site, by: Actor) -> None:
    list(Site.objects.filter(pk=site.pk).select_for_update())
    changes.record(Topic.SITE, [site.pk])
    journal.record(by, f"removed the site {site}", site.pk)
    try:
        site.delete()
    except ProtectedError:
        raise Conflict(f"jobs have run at {site}, so it is kept; set it offline instead") from None


@transaction.atomic
def set_node_map(site: Site, node_map: Mapping[str, str], by: Actor) -> list[monitoring.Outcome]:
    before = dict(site.node_map.values_list("node_name", "model"))
    if names := sorted({name for name, _ in before.items() ^ node_map.items()}):
        journal.record(by, f"changed {site}'s node map for {journal.listed(names)}", site.pk)
    return monitoring.replace_node_map(site, node_map)


def set_node_state(node: Node, state: str, by: Actor) -> None:
    what = f"{'resumed' if state == Node.State.ONLINE else 'drained'} {node}"
    _change(node, by, what, lambda: _row_of(node).exclude(state=state).update(state=state))


def quarantine(node: Node, reason: str) -> None:
    """The broker's own decision. With no reason it takes one back."""
    what = f"quarantined {node}" if reason else f"released {node}: its failed jobs start nowhere"
    by = journal.BROKER._replace(reason=reason)
    _change(node, by, what, lambda: _row_of(node).update(quarantine_reason=reason))


def release_quarantine(node: Node, by: Actor) -> None:
    quarantined = _row_of(node).exclude(quarantine_reason="")
    release = partial(quarantined.update, quarantine_reason="", failing_since=None)
    _change(node, by, f"released {node} from quarantine", release)


def withdraw(gpu: Gpu, by: Actor) -> None:
    """Take one GPU out of service. Its jobs carry on."""
    _set_withdrawn(gpu, by, "withdrew", by.reason or f"by {by.name}")


def restore(gpu: Gpu, by: Actor) -> None:
    _set_withdrawn(gpu, by, "restored", "")


def forget_missing_gpus(node: Node, by: Actor) -> None:
    missing = node.gpus.filter(missing_since__isnull=False, bookings=0)
    _change(node, by, f"forgot the missing GPUs of {node}", lambda: missing.delete()[0])


def remove_node(node: Node, by: Actor, *, with_its_agent: bool = False) -> None:
    """Unless its agent goes too, the name stays that agent's."""

    def remove() -> int:
        removing_node.send(Node, node=node)
        if with_its_agent:
            Executor.objects.filter(site=node.site_id, node_name=node.name).delete()
        return _row_of(node).delete()[0]

    _change(node, by, f"removed {node}", remove)


def prune_pilots() -> None:
    """A pilot that is killed cannot sign off. Its node goes once it is silent and runs nothing."""
    live = Node.objects.filter(
        site=OuterRef("site"), name=OuterRef("node_name"), status__is_live=True
    )
    gone = Executor.objects.filter(~Exists(live), is_pilot=True).select_related("site")
    for pilot in gone.order_by("?")[:_PILOTS_AT_ONCE]:
        if pilot.quiet_for() > pilot.site.ttl:
            with suppress(Conflict), transaction.atomic():
                for node in pilot.site.nodes.filter(name=pilot.node_name):
                    remove_node(node, journal.BROKER._replace(reason="its pilot has gone"))
                pilot.delete()


def _set_withdrawn(gpu: Gpu, by: Actor, verb: str, reason: str) -> None:
    differing = Gpu.objects.filter(pk=gpu.pk).exclude(withdrawn_reason=reason)
    what = f"{verb} GPU {gpu} of {gpu.node}"
    _change(gpu.node, by, what, lambda: differing.update(withdrawn_reason=reason))


@transaction.atomic
def _change(node: Node, by: Actor, what: str, write: Callable[[], int]) -> None:
    """`write` runs with the node locked. If it changes no row, nothing is recorded."""
    lock(_row_of(node))
    if write():
        changes.record(Topic.NODE, [node.pk])
        journal.record(by, what, node.site_id, node.pk)


def _row_of(node: Node) -> QuerySet[Node]:
    return Node.objects.filter(pk=node.pk)
