"""The one exchange with an executor: it says what it observes, and is told what is desired.

Each answer holds the whole difference, so a lost one heals at the next call.
"""

from datetime import datetime, timedelta
from typing import Any

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from msgspec.structs import asdict

from core import changes, sql
from core.models import Topic
from gpubroker.errors import InvalidInput
from gpubroker.protocol.sync import Assignment, JobToRun, SyncAnswer, SyncRequest
from jobs import quarantine
from jobs.lifecycle import actions, store
from jobs.lifecycle.transitions import LiveAllocation, LiveAttempt
from jobs.models import Allocation
from jobs.requirements.requirement import from_stored
from sites.models import Executor, Node, Site
from sites.pacing import next_sync_s

_MOST_STARTS = 1000
_SYNC_NOTED_EVERY = timedelta(minutes=1)

Own = dict[int, tuple[LiveAttempt, LiveAllocation]]  # by attempt


def sync(site: Site, request: SyncRequest, executor: Executor | None) -> SyncAnswer:
    """With no executor, the caller has only the site's token."""
    [(node_id, failing_since, synced_at)] = sql.run(
        """SELECT id, failing_since, synced_at FROM sites_node
           WHERE site_id = %(site)s AND name = %(name)s""",
        prepare=True,
        site=site.pk,
        name=request.node,
    ) or [(0 if request.node else None, None, None)]
    instance = executor.instance if executor else ""
    where, now = (site.pk, node_id), timezone.now()
    seen = store.peek(*where)
    if not (seen or request.node or site.placement == Site.PlacementMode.SITE):
        raise InvalidInput(f"{site} has device placement, so each node syncs itself", "node")
    # Most syncs change nothing. Trying each on copies first spares those a lock and a commit.
    own = _take(request, attempts := store.copies(seen), where, instance, now, site.lease_s)
    start, unreadable = list[Assignment](), dict[int, str]()
    if attempts != seen or any(each.may_be_started_by(instance) for _, each in own.values()):
        with store.of_jobs([attempt.job_id for attempt in seen]) as attempts:
            own = _take(request, attempts, where, instance, now := timezone.now(), site.lease_s)
            start, unreadable = _hand_out(own, instance, now, site.lease_s)
    if unreadable:
        actions.park(unreadable)

    if node_id:
        unstarted = {attempt.id for attempt in seen if not attempt.started_at}
        if failing_since and any(each.started_at for each in attempts if each.id in unstarted):
            quarantine.note_a_start(node_id)
        if failed := [a.job_id for a, each in own.values() if each.observed == "start_failed"]:
            quarantine.note_failures(node_id, failed, now)
        if not (executor or (synced_at and now - synced_at < site.ttl / 3)):
            _note_sync(Node, node_id, is_news=not synced_at or now - synced_at > site.ttl / 2)
    if not site.synced_at or now - site.synced_at > _SYNC_NOTED_EVERY:
        _note_sync(Site, site.pk, is_news=not site.synced_at)
    stale = [update for update in request.attempts if update.id not in own]
    stop = [key for key, (_, each) in own.items() if each.is_to_stop and not each.ended_at]
    return SyncAnswer(
        start=start,
        stop=stop + [update.id for update in stale if not update.is_final],
        ignored=[update.id for update in stale],
        lease_s=site.lease_s,
        report_ttl_s=site.ttl_s,
        next_sync_s=next_sync_s(site.lease_s),
        node_known=node_id != 0,
    )


def assignment_of(allocation: Allocation, lease_expires_at: datetime | None) -> Assignment:
    job, requirement = allocation.job, from_stored(allocation.job.requirement)
    now = timezone.now()
    return Assignment(
        attempt=allocation.attempt_id,
        job=JobToRun(
            **asdict(job.as_submitted) | {"project": job.project.name},
            id=job.pk,
            project_id=job.project_id,
            sw_platform=requirement.sw_platform,
            base_platform=requirement.base_platform,
        ),
        gpus=allocation.device_ids,
        gpu_count=allocation.gpu_count,
        share_mib=allocation.share_mib,
        expires_in_s=max(((lease_expires_at or now) - now).total_seconds(), 0),
        rank=allocation.rank,
    )


def _take(
    request: SyncRequest,
    attempts: list[LiveAttempt],
    where: tuple[int, int | None],
    instance: str,
    now: datetime,
    lease_s: int,
) -> Own:
    """Apply the request to the executor's own allocations, and return those."""
    own = {
        attempt.id: (attempt, each)
        for attempt in attempts
        for each in attempt.live_allocations
        if (each.site_id, each.node_id) == where
    }
    for update in (each for each in request.attempts if each.id in own):
        attempt, allocation = own[update.id]
        if not allocation.ended_at:
            allocation.hand_out(instance, now, lease_s)
            attempt.observe(allocation, update, now)
        if not allocation.ended_at:
            allocation.renew(now, lease_s)
    for attempt, allocation in own.values():
        if request.leaving and allocation.may_be_started_by(instance):
            attempt.withdraw(allocation, now, "its node left")
        if attempt.is_overdue(now):
            attempt.stop("timed_out", now)
    return own


def _hand_out(
    own: Own, instance: str, now: datetime, lease_s: int
) -> tuple[list[Assignment], dict[int, str]]:
    """What to start, and the jobs whose stored request cannot be read, with the cause."""
    due = [pair for pair in own.values() if pair[1].may_be_started_by(instance)][:_MOST_STARTS]
    if not due:
        return [], {}
    rows = Allocation.objects.select_related("job__project").in_bulk([each.id for _, each in due])
    start, unreadable = [], {}
    for attempt, allocation in due:
        allocation.hand_out(instance, now, lease_s)
        try:
            start.append(assignment_of(rows[allocation.id], allocation.lease_expires_at))
        except msgspec.DecodeError as error:
            unreadable[attempt.job_id] = cause = f"its stored request cannot be read: {error}"
            attempt.withdraw(allocation, now, cause)
    return start, unreadable


@transaction.atomic
def _note_sync(model: type[Site | Node], pk: int, *, is_news: bool) -> None:
    """Brokerage prefers the places that something syncs for."""
    row: QuerySet[Any] = model.objects.filter(pk=pk)
    if row.select_for_update(no_key=True, skip_locked=True).exists():
        row.update(synced_at=timezone.now())
        changes.record(Topic.SITE if model is Site else Topic.NODE, [pk] if is_news else [])
