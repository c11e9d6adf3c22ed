"""Keeps a node's GPU rows in step with its merged facts."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from core import sql
from gpubroker.hardware.classes import GpuClass
from gpubroker.hardware.merge import Merged
from sites.models import Gpu, Node, StoredClass

# The driver and a desktop take a little memory on an idle card.
OUTSIDE_USE_FLOOR_MIB = 512


class _Row(Struct, frozen=True):
    node_id: int
    device_id: str
    appeared_at: datetime
    position: int = 0
    gpu_class_id: int = 0
    model_source: str = ""
    healthy: bool = True
    used_mib: int | None = None
    outside_mib: int = 0
    missing_since: datetime | None = None
    id: int = 0
    bookings: int = 0
    released_at: datetime | None = None


def store_devices(
    merged: Mapping[Node, Merged], changed: Collection[Node], now: datetime
) -> set[int]:
    """Returns the ids of the nodes whose outside use changed. The nodes must be locked."""
    stored = defaultdict[int, dict[str, _Row]](dict)
    for row in sql.records(
        _Row,
        "SELECT * FROM sites_gpu WHERE node_id = ANY(%(ids)s) ORDER BY id FOR NO KEY UPDATE",
        prepare=len(merged) == 1,
        ids=sql.as_array(node.pk for node in merged),
    ):
        stored[row.node_id][row.device_id] = row
    class_ids = _class_ids({g.gpu_class for node in changed for g in merged[node].facts.gpus or ()})

    to_write, to_forget, use_changed = [], [], set()
    for node, each in merged.items():
        before = stored[node.pk]
        after = _described(node, each, before, class_ids, now) if node in changed else before
        if after.keys() - before.keys():
            # New ids mean that cards were replaced or renamed, so the old ones are not missed.
            gone = [row for row in after.values() if row.missing_since and not row.bookings]
            to_forget += [after.pop(row.device_id).id for row in gone]
        for device_id, row in after.items():
            old, new = before.get(device_id), _with_usage(row, each)
            if new != old:
                to_write.append(new)
            if old and new.outside_mib != old.outside_mib:
                use_changed.add(node.pk)
    if to_forget:
        Gpu.objects.filter(pk__in=to_forget).delete()
    if to_write:
        _write(to_write)
    return use_changed


def _described(
    node: Node,
    merged: Merged,
    before: Mapping[str, _Row],
    class_ids: Mapping[GpuClass, int],
    now: datetime,
) -> dict[str, _Row]:
    rows = {
        key: replace(row, missing_since=row.missing_since or now) for key, row in before.items()
    }
    for position, gpu in enumerate(merged.facts.gpus or ()):
        row = before.get(gpu.id) or _Row(node.pk, gpu.id, appeared_at=now)
        rows[gpu.id] = replace(
            row,
            # Devices known only by position shift when one goes, so this may be another card.
            appeared_at=row.appeared_at
            if row.gpu_class_id == class_ids[gpu.gpu_class] or not gpu.id.isdecimal()
            else now,
            position=position,
            gpu_class_id=class_ids[gpu.gpu_class],
            model_source=gpu.model_source or "",
            healthy=gpu.healthy,
            missing_since=None,
        )
    return rows


def _with_usage(row: _Row, merged: Merged) -> _Row:
    used_mib = merged.used_mib.get(row.device_id)
    if row.bookings or (row.released_at and row.released_at > merged.used_at):
        return replace(row, used_mib=used_mib)  # our own jobs are in this reading
    outside_mib = used_mib if used_mib and used_mib >= OUTSIDE_USE_FLOOR_MIB else 0
    return replace(row, used_mib=used_mib, outside_mib=outside_mib)


def _class_ids(classes: Collection[GpuClass]) -> dict[GpuClass, int]:
    if not classes:
        return {}
    by_digest = {hashlib.sha256(msgspec.json.encode(each)).hexdigest(): each for each in classes}
    StoredClass.objects.bulk_create(
        [StoredClass(digest=d, facts=msgspec.to_builtins(by_digest[d])) for d in sorted(by_digest)],
        ignore_conflicts=True,
    )
    rows = StoredClass.objects.filter(digest__in=list(by_digest)).values_list("digest", "pk")
    return {by_digest[digest]: pk for digest, pk in rows}


def _write(rows: list[_Row]) -> None:
    sql.run(
        """INSERT INTO sites_gpu (node_id, device_id, appeared_at, position, gpu_class_id,
               model_source, healthy, used_mib, outside_mib, missing_since,
               withdrawn_reason, bookings)
           SELECT node_id, device_id, appeared_at, position, gpu_class_id,
               model_source, healthy, used_mib, outside_mib, missing_since, '', 0
           FROM json_populate_recordset(NULL::sites_gpu, %(rows)s)
           ON CONFLICT (node_id, device_id) DO UPDATE SET
               position = excluded.position, gpu_class_id = excluded.gpu_class_id,
               model_source = excluded.model_source, healthy = excluded.healthy,
               used_mib = excluded.used_mib, outside_mib = excluded.outside_mib,
               missing_since = excluded.missing_since, appeared_at = excluded.appeared_at""",
        rows=sql.as_json(rows),
    )
