"""The one exchange with an executor: it says what it observes, and is told what is desired.

Each answer holds the whole difference, so a lost one heals at the next call.
"""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from msgspec.structs import asdict

from core import changes, sql
from core.models import Topic
from gpubroker.errors import InvalidInput
from gpubroker.protocol.jobs import JobSpec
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


class _Speaker(NamedTuple):
    site: Site
    node_id: int | None  # None for a gateway, and 0 for a node that has not been reported
    instance: str  # empty for one that has only the site's token


def sync(site: Site, request: SyncRequest, executor: Executor | None) -> SyncAnswer:
    [(node_id, failing_since, synced_at)] = sql.run(
        """SELECT id, failing_since, synced_at FROM sites_node
           WHERE site_id = %(site)s AND name = %(name)s""",
        prepare=True,
        site=site.pk,
        name=request.node,
    ) or [(0 if request.node else None, None, None)]
    speaker = _Speaker(site, node_id, executor.instance if executor else "")
    before = store.peek(site.pk, node_id)
    if not (before or request.node or site.placement == Site.PlacementMode.SITE):
        raise InvalidInput(f"{site} has device placement, so each node syncs itself", "node")

    # Most syncs change nothing. Trying each on copies first spares those a lock and a commit.
    after, start = store.copies(before), list[Assignment]()
    own = _take(request, after, speaker)
    if after != before or _due_to_start(own, speaker):
        with store.of_jobs([attempt.job_id for attempt in before]) as after:
            own = _take(request, after, speaker)
            start, unreadable = _hand_out(own, speaker)
        if unreadable:
            actions.park(unreadable)
        unstarted = {attempt.id for attempt in before if not attempt.started_at}
        if failing_since and any(each.started_at for each in after if each.id in unstarted):
            quarantine.note_a_start(node_id)
        failed = {
            a.job_id: each.ended_at for a, each in own.values() if each.observed == "start_failed"
        }
        if node_id and failed:
            quarantine.note_failures(node_id, failed, min(filter(None, failed.values())))

    _note_sync(Site, site.pk, site.synced_at, _SYNC_NOTED_EVERY)
    if node_id and not executor:
        _note_sync(Node, node_id, synced_at, site.ttl / 3, lasts=site.ttl)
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


def assignment_of(
    allocation: Allocation, site: Site, lease_expires_at: datetime | None
) -> Assignment:
    job, requirement = allocation.job, from_stored(allocation.job.requirement)
    asked, now = job.as_submitted, timezone.now()
    adjusted: dict[str, Any] = {
        "project": job.project.name,
        "grace_s": min(asked.grace_s, site.max_grace_s),
        # An executor that knows only `upload` then asks for it, and is told that it is too old.
        "upload": asked.upload or ("none" if needs_a_newer_executor(asked) else None),
    }
    return Assignment(
        attempt=allocation.attempt_id,
        job=JobToRun(
            **asdict(asked) | adjusted,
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


def needs_a_newer_executor(job: JobSpec) -> bool:
    """Than release 0.1.0's, which would run it without these."""
    return bool(job.inputs or job.checkpoint or job.secrets)


def _take(request: SyncRequest, attempts: list[LiveAttempt], speaker: _Speaker) -> Own:
    """Apply the request to the speaker's own allocations, and return those."""
    (site, node_id, instance), now = speaker, timezone.now()
    own = {
        attempt.id: (attempt, each)
        for attempt in attempts
        for each in attempt.live_allocations
        if (each.site_id, each.node_id) == (site.pk, node_id) and each.handed_to in ("", instance)
    }
    for update in (each for each in request.attempts if each.id in own):
        attempt, allocation = own[update.id]
        if not allocation.ended_at:
            allocation.hand_out(instance, now, site.lease_s)
            attempt.observe(allocation, update, now)
        if not allocation.ended_at:
            allocation.renew(now, site.lease_s)
    for attempt, allocation in own.values():
        if request.leaving and allocation.may_be_started_by(instance):
            attempt.withdraw(allocation, now, "its node left")
        if attempt.is_overdue(now):
            attempt.stop("timed_out", now)
    return own


def _due_to_start(own: Own, speaker: _Speaker) -> list[tuple[LiveAttempt, LiveAllocation]]:
    due = [pair for pair in own.values() if pair[1].may_be_started_by(speaker.instance)]
    return due[:_MOST_STARTS]


def _hand_out(own: Own, speaker: _Speaker) -> tuple[list[Assignment], dict[int, str]]:
    """What to start, and the jobs whose stored request cannot be read, with the cause."""
    due, now, start, unreadable = _due_to_start(own, speaker), timezone.now(), [], {}
    rows = Allocation.objects.select_related("job__project").in_bulk([each.id for _, each in due])
    for attempt, allocation in due:
        allocation.hand_out(speaker.instance, now, speaker.site.lease_s)
        try:
            row, expires_at = rows[allocation.id], allocation.lease_expires_at
            start.append(assignment_of(row, speaker.site, expires_at))
        except msgspec.DecodeError as error:
            unreadable[attempt.job_id] = cause = f"its stored request cannot be read: {error}"
            attempt.withdraw(allocation, now, cause)
    return start, unreadable


def _note_sync(
    model: type[Site | Node],
    pk: int,
    last: datetime | None,
    every: timedelta,
    lasts: timedelta = timedelta.max,
) -> None:
    """Brokerage prefers attended places, so it is told of a first sync, or one after a gap."""
    now = timezone.now()
    if last and now - last < every:
        return
    row: QuerySet[Any] = model.objects.filter(pk=pk)
    with transaction.atomic():
        if row.select_for_update(no_key=True, skip_locked=True).exists():
            row.update(synced_at=now)
            if not last or now - last > lasts / 2:
                changes.record(Topic.SITE if model is Site else Topic.NODE, [pk])
