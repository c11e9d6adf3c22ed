"""One pass: catch up, plan a batch, recheck it and commit, until nothing more can be placed."""

import functools
import logging
import time
from math import inf
from typing import NamedTuple

import msgspec
from django.db import transaction

from broker import timings
from broker.brokerage.cache import Cache, borrowed
from broker.engine.scheduler import Placement
from broker.models import StoredHold
from core import changes, sql
from core.models import Topic
from jobs import lifecycle

logger = logging.getLogger(__name__)

BATCH = 1000
_FEW = 20  # a larger write is worth a plan of its own
_LOCK = 0x6770_7562  # any number that nothing else in this database locks


class PassResult(NamedTuple):
    placed: int
    has_work: bool
    changes: int  # how many other transactions it caught up with


def run_pass(budget_s: float = inf) -> PassResult:
    """Any number of processes may call this at once. One batch commits at a time."""
    placed, deadline = 0, time.monotonic() + budget_s
    while True:
        began = time.monotonic()
        with borrowed() as cache, transaction.atomic():
            batch = _run_batch(cache)
        placed += batch.placed
        if batch.placed:
            timings.note("pass", [seconds := time.monotonic() - began])
            logger.info("placed jobs", extra={"jobs": batch.placed, "seconds": round(seconds, 4)})
        if not batch.has_work or time.monotonic() > deadline:
            return batch._replace(placed=placed)


def _run_batch(cache: Cache) -> PassResult:
    # The timeout frees the lock from a process that freezes while holding it.
    sql.run(
        """SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
                  pg_advisory_xact_lock(%(lock)s)""",
        prepare=True,
        lock=_LOCK,
    )
    cache.refresh()
    caught_up_with = cache.log.records_read
    scheduler, holds_before = cache.scheduler, cache.scheduler.holds
    planned = scheduler.plan(cache.log.now, BATCH)
    placements = _validated(cache, planned) if planned else []
    if placements:
        _write(cache, placements)
        waits = [cache.log.now - placement.since for placement in placements]
        transaction.on_commit(lambda: timings.note("placement", waits))
    if scheduler.poisonous:
        logger.error(
            "jobs cannot be brokered", extra={"jobs": list(scheduler.poisonous.items())[:10]}
        )
        lifecycle.fail_waiting(scheduler.poisonous)
        scheduler.poisonous.clear()
    if scheduler.holds != holds_before:
        _write_holds(cache, {*holds_before, *scheduler.holds})
    has_work = scheduler.has_work or len(placements) < len(planned)
    return PassResult(len(placements), has_work, caught_up_with)


def _validated(cache: Cache, planned: list[Placement]) -> list[Placement]:
    """Lock what the plan rests on, and drop the placements whose ground moved meanwhile."""
    bookings = [placement.booking for placement in planned]
    sql.run(
        """SELECT
               ARRAY(SELECT 1 FROM sites_site WHERE id = ANY(%(sites)s) ORDER BY id FOR SHARE)
               || ARRAY(SELECT 1 FROM sites_node WHERE id = ANY(%(nodes)s)
                        ORDER BY id FOR NO KEY UPDATE)
               || ARRAY(SELECT 1 FROM jobs_job WHERE id = ANY(%(jobs)s)
                        ORDER BY id FOR NO KEY UPDATE) IS NULL""",
        prepare=True,
        sites=sql.as_array({each.site_id for each in bookings}),
        nodes=sql.as_array({each.node_id for each in bookings if each.node_id}),
        jobs=sql.as_array(each.job_id for each in bookings),
    )
    changed = cache.look()
    nodes = cache.scheduler.fleet.nodes
    reported_at = {nodes[node_id].site_id for node_id in changed[Topic.NODE] if node_id in nodes}
    raced = {
        each.job_id
        for each in bookings
        if each.job_id in changed[Topic.JOB]
        or each.project_id in changed[Topic.PROJECT]
        or each.site_id in changed[Topic.SITE]
        or (each.node_id in changed[Topic.NODE] if each.node_id else each.site_id in reported_at)
    }
    cache.invalidate(raced)
    return [placement for placement in planned if placement.booking.job_id not in raced]


def _write(cache: Cache, placements: list[Placement]) -> None:
    fleet = cache.scheduler.fleet
    model_of = functools.cache(fleet.kinds.name)
    rows = [
        {
            **msgspec.structs.asdict(booking),
            "node_name": choice.place.node_name or "",
            "device_ids": [gpu.device_id for gpu in choice.devices],
            "model": model_of(booking.class_ids) if choice.demand.count else "",
            "gpu_count": choice.demand.count,
            "alternative": choice.alternative if choice.demand.count else None,
            "candidates": choice.candidates,
            "lease_s": fleet.sites[booking.site_id].facts.lease_s,
        }
        for booking, choice, _ in placements
    ]
    recording = changes.recording(Topic.JOB, "ARRAY(SELECT job_id FROM plan)", "%(author)s")
    sql.run(
        f"""WITH plan AS MATERIALIZED (
                SELECT nextval('jobs_attempt_id_seq') AS id, *
                FROM json_to_recordset(%(rows)s) p(job_id bigint, project_id bigint, site_id bigint,
                    node_id bigint, node_name text, gpu_ids bigint[], device_ids text[],
                    class_ids bigint[], model text, gpu_count int, share_mib int, micro_gpus int,
                    cpu_milli int, memory_mib int, alternative int, candidates int, lease_s int)
            ), made AS (
                INSERT INTO jobs_attempt (id, job_id, project_id, site_id, node_id, node_name,
                    device_ids, class_ids, model, gpu_count, share_mib, micro_gpus, cpu_milli,
                    memory_mib, alternative, candidates, lease_expires_at)
                SELECT id, job_id, project_id, site_id, node_id, node_name,
                    device_ids, class_ids, model, gpu_count, share_mib, micro_gpus, cpu_milli,
                    memory_mib, alternative, candidates,
                    statement_timestamp() + make_interval(secs => lease_s)
                FROM plan
            ), assigned AS (
                UPDATE jobs_job j SET state = 'assigned', attempt_id = plan.id,
                    site_id = plan.site_id
                FROM plan WHERE j.id = plan.job_id
            ), recorded AS ({recording})
            INSERT INTO jobs_allocation (attempt_id, gpu_id, share_mib)
            SELECT id, unnest(gpu_ids), share_mib FROM plan""",
        prepare=len(rows) < _FEW,
        rows=sql.as_json(rows),
        author=cache.log.name,
    )


def _write_holds(cache: Cache, job_ids: set[int]) -> None:
    StoredHold.objects.all().delete()
    StoredHold.objects.bulk_create(
        StoredHold(job_id=job_id, facts=msgspec.to_builtins(hold))
        for job_id, hold in cache.scheduler.holds.items()
    )
    changes.record(Topic.HOLD, job_ids, author=cache.log.name, wake=False)
