"""One pass: catch up, plan a batch, validate it and commit, until nothing more can be placed."""

import functools
import logging
import time
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

import msgspec
from django.db import DataError, IntegrityError, transaction

from broker import timings
from broker.brokerage.cache import Cache, borrowed
from broker.engine.plan import Group, Plan
from broker.engine.state.facts import Hold
from broker.models import StoredHold
from core import changes, sql
from core.models import Topic
from jobs.lifecycle import actions, store

logger = logging.getLogger(__name__)

BATCH = 1000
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
        try:
            batch = _run_batch(cautiously=False)
        except DataError, IntegrityError:
            logger.exception("the database refused a plan")
            batch = _run_batch(cautiously=True)
        placed += batch.placed
        if batch.placed:
            timings.note("pass", [seconds := time.monotonic() - began])
            logger.info("placed jobs", extra={"jobs": batch.placed, "seconds": round(seconds, 4)})
        if not batch.has_work or time.monotonic() > deadline:
            return batch._replace(placed=placed)


def _run_batch(*, cautiously: bool) -> PassResult:
    """`cautiously` writes each group by itself, and parks the jobs of those that are refused."""
    with borrowed() as cache, transaction.atomic():
        # The timeout frees the lock from a process that freezes while holding it.
        sql.run(
            """SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
                      pg_advisory_xact_lock(%(lock)s)""",
            prepare=True,
            lock=_LOCK,
        )
        cache.refresh()
        caught_up_with, holds_before = cache.log.records_read, cache.scheduler.holds
        plan = cache.scheduler.plan(cache.log.now, BATCH)
        groups = _validated(cache, plan) if plan.groups else []
        parked = dict(plan.parked)
        for group in groups if cautiously else ():
            try:
                with transaction.atomic():
                    _write(cache, [group])
            except (DataError, IntegrityError) as error:
                parked[group.job.id] = f"the database refused its placement: {error}"[:200]
        if groups and not cautiously:
            _write(cache, groups)
        if parked:
            actions.park(parked)
        if plan.holds is not None:
            _write_holds(cache, plan.holds, {*holds_before, *plan.holds})
        waits = [cache.log.now - job.since for job, _ in groups if job.id not in parked]
        transaction.on_commit(lambda: timings.note("placement", waits))
        has_work = cache.scheduler.has_work or len(waits) < len(plan.groups)
        return PassResult(len(waits), has_work, caught_up_with)


def _validated(cache: Cache, plan: Plan) -> list[Group]:
    """Lock the plan's sites, nodes and jobs. Drop each group for which one has changed since."""
    bookings = [placement.booking for group in plan.groups for placement in group.placements]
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
        jobs=sql.as_array([*(each.job_id for each in bookings), *plan.parked]),
    )
    changed = cache.look()
    jobs, projects = changed[Topic.JOB], changed[Topic.PROJECT]
    sites, nodes = changed[Topic.SITE], changed[Topic.NODE]
    known = cache.scheduler.fleet.nodes
    reported_at = {known[node_id].site_id for node_id in nodes if node_id in known}
    raced = {
        each.job_id
        for each in bookings
        if each.job_id in jobs
        or each.project_id in projects
        or each.site_id in sites
        or (each.node_id in nodes if each.node_id else each.site_id in reported_at)
    }
    cache.invalidate(raced)
    return [group for group in plan.groups if group.job.id not in raced]


def _write(cache: Cache, groups: list[Group]) -> None:
    fleet = cache.scheduler.fleet
    model_of = functools.cache(fleet.kinds.name)
    allocations = [
        {
            **msgspec.structs.asdict(booking),
            "node_name": choice.place.node_name or "",
            "device_ids": [gpu.device_id for gpu in choice.devices],
            "gpu_count": choice.demand.count,
            "model": model_of(booking.class_ids) if choice.demand.count else "",
            "alternative": choice.alternative if choice.demand.count else None,
            "candidates": choice.candidates,
            "lease_s": fleet.sites[booking.site_id].facts.lease_s,
        }
        for group in groups
        for booking, choice in group.placements
    ]
    store.assign(allocations, cache.log.name)


def _write_holds(cache: Cache, holds: Mapping[int, Hold], job_ids: set[int]) -> None:
    StoredHold.objects.all().delete()
    StoredHold.objects.bulk_create(
        StoredHold(job_id=job_id, facts=msgspec.to_builtins(hold)) for job_id, hold in holds.items()
    )
    changes.record(Topic.HOLD, job_ids, author=cache.log.name, wake=False)
