"""Stores node reports, and keeps each node's rows in step with what its reports add up to."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

import msgspec
from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from core import changes, sql
from core.models import Topic
from gpubroker.hardware.merge import Facts, Merged, differences, merge
from gpubroker.hardware.report import NodeReport
from sites.devices import store_devices
from sites.models import Node, NodeMapEntry, NodeStatus, Site, Snapshot

# Brokerage looks at a node again when it is due to fall silent. A report that arrives around
# then could be missed, so it is announced even if it changes nothing.
_NEARLY_SILENT = timedelta(seconds=60)

_MERGED_FIELDS = [
    "source",
    "reported_at",
    "cpu_milli",
    "memory_mib",
    "cpu_arch",
    "runtimes",
    "unavailable",
    "gpus_known",
    "facts_digest",
]

LatestReports = dict[tuple[str | None, str], NodeReport]  # by source and origin


class Outcome(msgspec.Struct):
    """`ignored` means that a newer report is stored, or that the node's agent measures it."""

    node: str
    outcome: Literal["created", "changed", "unchanged", "ignored"]
    gpus: int | None = None
    differences: list[str] = []
    unknown_model: bool = False


@transaction.atomic
def store_reports(
    site: Site, reports: Sequence[NodeReport], origin: str, *, is_agents: bool = False
) -> list[Outcome]:
    """Take normalised reports. Each replaces what its source last said through this origin."""
    _lock_site(site)
    nodes = _lock_nodes(site, {report.node for report in reports})
    latest = _latest_reports(nodes.values())
    now = timezone.now()
    accepted: dict[tuple[Node, str | None, str], str] = {}
    for report in reports:
        node, observed_at = nodes[report.node], min(report.observed_at or now, now)
        if report.source == "measured" and node.status.is_enrolled and not is_agents:
            continue
        stored = latest[node.pk].get((report.source, origin))
        if not (stored and stored.observed_at and stored.observed_at > observed_at):
            new = _with_report(latest[node.pk], replace(report, observed_at=observed_at), origin)
            latest[node.pk] |= new
            accepted |= {(node, *key): sql.as_json(each) for key, each in new.items()}
    sql.run(
        """INSERT INTO sites_report (node_id, source, origin, body)
           SELECT (r ->> 0)::bigint, r ->> 1, r ->> 2, r ->> 3 FROM json_array_elements(%(rows)s) r
           ON CONFLICT (node_id, source, origin) DO UPDATE SET body = excluded.body""",
        prepare=True,
        rows=sql.as_json([(node.pk, *key, body) for (node, *key), body in accepted.items()]),
    )
    outcomes = _merge_nodes(site, {node for node, *_ in accepted}, latest, now)
    return [outcomes.get(name) or Outcome(name, "ignored") for name in nodes]


@transaction.atomic
def replace_node_map(site: Site, node_map: Mapping[str, str]) -> list[Outcome]:
    Site.objects.select_for_update(no_key=True).get(pk=site.pk)
    before = dict(site.node_map.values_list("node_name", "model"))
    site.node_map.all().delete()
    NodeMapEntry.objects.bulk_create(
        NodeMapEntry(site=site, node_name=name, model=model) for name, model in node_map.items()
    )
    names = {name for name, _ in before.items() ^ node_map.items()}
    nodes = _locked(site, names).values()
    return list(_merge_nodes(site, nodes, _latest_reports(nodes), timezone.now()).values())


def _with_report(latest: LatestReports, report: NodeReport, origin: str) -> LatestReports:
    """The entries that it changes. A source's newest word on the GPUs is its only one."""
    outdated = {
        key: replace(old, gpus=None)
        for key, old in latest.items()
        if old.source == report.source
        and None not in (report.gpus, old.gpus)
        and old.observed_at <= report.observed_at  # type: ignore[operator]
    }
    return outdated | {(report.source, origin): report}


def _lock_site(site: Site) -> None:
    """Keeps the node map still, while other reports go on in parallel."""
    sql.run("SELECT 1 FROM sites_site WHERE id = %(id)s FOR SHARE", prepare=True, id=site.pk)


def _lock_nodes(site: Site, names: set[str]) -> dict[str, Node]:
    """Those that do not exist are made."""
    while new := sorted(names.difference(nodes := _locked(site, names))):
        Node.objects.bulk_create(
            [Node(site=site, name=name, reported_at=timezone.now()) for name in new],
            ignore_conflicts=True,
        )
    return nodes


def _locked(site: Site, names: set[str]) -> dict[str, Node]:
    named = "site_id = %(site)s AND name = ANY(%(names)s) ORDER BY id FOR NO KEY UPDATE"
    nodes = {node.pk: node for node in sql.instances(Node, named, site=site.pk, names=[*names])}
    # A plain parameter would have PostgreSQL plan the view afresh for each report.
    among = "node_id = ANY(ARRAY(SELECT unnest(%(ids)s::bigint[])))"
    for status in sql.instances(NodeStatus, among, ids=sql.as_array(nodes)):
        nodes[status.pk].site, nodes[status.pk].status = site, status
    return {node.name: node for node in nodes.values()}


def _latest_reports(nodes: Collection[Node]) -> defaultdict[int, LatestReports]:
    latest = defaultdict[int, LatestReports](dict)
    for node_id, origin, body in sql.run(
        "SELECT node_id, origin, body FROM sites_report WHERE node_id = ANY(%(ids)s)",
        prepare=True,
        ids=sql.as_array(node.pk for node in nodes),
    ):
        # One that today's limits would refuse must not block the reports that follow it.
        with suppress(msgspec.ValidationError):
            report = msgspec.json.decode(body, type=NodeReport)
            latest[node_id][report.source, origin] = report
    return latest


def _merge_nodes(
    site: Site, nodes: Collection[Node], latest: Mapping[int, LatestReports], now: datetime
) -> dict[str, Outcome]:
    nodes = [node for node in nodes if latest[node.pk]]
    mapped = "site_id = %(site)s AND node_name = ANY(%(names)s)"
    entries = sql.instances(NodeMapEntry, mapped, site=site.pk, names=[node.name for node in nodes])
    models = {entry.node_name: entry.model for entry in entries}
    merged = {
        node: merge(
            list(latest[node.pk].values()),
            site.ttl,
            models.get(node.name),
            any_source_revives=site.placement == Site.PlacementMode.SITE,
        )
        for node in nodes
    }
    digests = {node: _digest(each.facts) for node, each in merged.items()}
    changed = {node for node in nodes if digests[node] != node.facts_digest}
    snapshots = _write_snapshots({node: merged[node].facts for node in changed}, now)
    announced = store_devices(merged, changed, now) | {node.pk for node in changed}

    outcomes = {}
    for node, each in merged.items():
        gpus = each.facts.gpus
        outcomes[node.name] = Outcome(
            node.name,
            "unchanged" if node not in changed else "changed" if node.facts_digest else "created",
            None if gpus is None else len(gpus),
            snapshots.get(node, []),
            unknown_model=any(not gpu.model_source for gpu in gpus or ()),
        )
        if node.status.expires_at < now + _NEARLY_SILENT or each.reported_at < node.reported_at:
            announced.add(node.pk)
        _copy_facts(each, digests[node], node)
    Node.objects.bulk_create(
        nodes, update_conflicts=True, unique_fields=["id"], update_fields=_MERGED_FIELDS
    )
    changes.record(Topic.NODE, announced)
    return outcomes


def _digest(facts: Facts) -> str:
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()


def _write_snapshots(facts: Mapping[Node, Facts], now: datetime) -> dict[Node, list[str]]:
    if not facts:
        return {}
    last = Snapshot.objects.filter(node__in=list(facts)).order_by("node", "-pk").distinct("node")
    before = {pk: msgspec.convert(old, Facts) for pk, old in last.values_list("node_id", "facts")}
    found = {node: differences(before.get(node.pk), new) for node, new in facts.items()}
    Snapshot.objects.bulk_create(
        Snapshot(node=node, taken_at=now, facts=msgspec.to_builtins(new), differences=found[node])
        for node, new in facts.items()
    )
    return found


def _copy_facts(merged: Merged, digest: str, node: Node) -> None:
    facts = merged.facts
    node.source = facts.source
    node.reported_at = merged.reported_at
    node.cpu_milli = None if facts.cpus is None else round(facts.cpus * 1000)
    node.memory_mib = facts.memory_mib
    node.cpu_arch = facts.cpu_arch or ""
    node.runtimes = facts.runtimes or []
    node.unavailable = facts.unavailable or ""
    node.gpus_known = facts.gpus is not None
    node.facts_digest = digest
