"""The one exchange with a node's agent or a site's gateway: it says what it holds, and is told
the difference. A lost reply therefore heals at the next call."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from django.utils import timezone
from msgspec import Meta, Struct

from core import heartbeats, sql
from gpubroker.decoding import Id, Line, Name, Strict
from gpubroker.errors import InvalidInput
from jobs import quarantine
from jobs.leases import spanned_an_outage
from jobs.lifecycle import LiveAttempt, live_attempts
from jobs.models import LIVE_SQL, Attempt
from jobs.pacing import next_sync_s
from jobs.requirements.request import JobRequest
from jobs.requirements.requirement import from_stored
from sites.models import Site

_MOST_STARTS = 1000
_SYNC_NOTED_EVERY = timedelta(minutes=1)


class News(Strict, frozen=True):
    id: Id
    state: Literal[
        "queued", "running", "succeeded", "failed", "start_failed", "stopped", "timed_out"
    ]
    exit_code: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] | None = None
    message: Line | None = None


class SyncRequest(Strict, frozen=True):
    """A gateway gives no node. A node that is `leaving` gives back what it has not started."""

    node: Name | None = None
    attempts: Annotated[tuple[News, ...], Meta(max_length=100_000)] = ()
    leaving: bool = False


class JobToRun(JobRequest, frozen=True, kw_only=True, omit_defaults=False):
    id: int
    project_id: int
    sw_platform: str | None
    base_platform: str | None


class Start(Struct):
    attempt: int
    job: JobToRun
    gpus: list[str]
    gpu_count: int
    share_mib: int | None
    expires_in_s: float


class SyncAnswer(Struct):
    """`ignored` lists attempts that are over, or are not this node's."""

    start: list[Start]
    stop: list[int]
    ignored: list[int]
    lease_s: int
    report_ttl_s: int
    next_sync_s: float
    node_known: bool


def sync(site: Site, request: SyncRequest) -> SyncAnswer:
    [(node_id, failing_since)] = sql.run(
        "SELECT id, failing_since FROM sites_node WHERE site_id = %(site)s AND name = %(name)s",
        prepare=True,
        site=site.pk,
        name=request.node,
    ) or [(None, None)]
    whose = "a.node_id = %(node)s" if request.node else "a.node_id IS NULL AND a.site_id = %(site)s"
    with live_attempts(f"{LIVE_SQL} AND {whose}", prepare=True, node=node_id, site=site.pk) as live:
        if not (live or request.node or site.placement == Site.PlacementMode.SITE):
            raise InvalidInput(f"{site} has device placement, so each node syncs itself", "node")
        now, unstarted = timezone.now(), [each for each in live if not each.started_at]
        by_id = {attempt.id: attempt for attempt in live}
        for news in request.attempts:
            if (attempt := by_id.get(news.id)) and not attempt.ended_at:
                _take(news, attempt, now, site.lease_s)
        for attempt in live if request.leaving else ():
            if attempt.state == Attempt.State.ASSIGNED:
                attempt.end(Attempt.State.WITHDRAWN, now, "its node left", counts=False)
        going_on = [attempt for attempt in live if not attempt.ended_at]
        stop = [each.id for each in going_on if each.is_cancelled or each.is_overdue(now)]
        waiting = [a for a in going_on if a.state == Attempt.State.ASSIGNED and not a.is_cancelled]
        start = _hand_out(waiting[:_MOST_STARTS], now, site.lease_s)

    if node_id and failing_since and any(attempt.started_at for attempt in unstarted):
        quarantine.note_a_start(node_id)
    if node_id and (failed := [a.job_id for a in live if a.state == Attempt.State.START_FAILED]):
        quarantine.note_failures(node_id, failed, now)
    _note_sync(site, now)
    stale = [news for news in request.attempts if news.id not in by_id]
    return SyncAnswer(
        start=start,
        stop=stop + [news.id for news in stale if news.state in ("queued", "running")],
        ignored=[news.id for news in stale],
        lease_s=site.lease_s,
        report_ttl_s=site.ttl_s,
        next_sync_s=next_sync_s(site.lease_s),
        node_known=bool(node_id or not request.node),
    )


def _take(news: News, attempt: LiveAttempt, now: datetime, lease_s: int) -> None:
    if news.state == "queued":
        attempt.queue(now)
    elif news.state == "running":
        attempt.start(now)
    else:
        _end(news, attempt, now)
    attempt.renew(now, lease_s)


def _end(news: News, attempt: LiveAttempt, now: datetime) -> None:
    attempt.exit_code = news.exit_code
    detail = f": {news.message}" if news.message else ""
    if news.state in ("succeeded", "failed"):
        # It may have started and ended between two syncs.
        attempt.started_at = attempt.started_at or attempt.heard_at or now
    if news.state == "succeeded" and not news.exit_code:
        attempt.end(Attempt.State.SUCCEEDED, now, "finished")
    elif attempt.is_cancelled:
        attempt.end(Attempt.State.STOPPED, now, "stopped after cancellation")
    elif news.state == "start_failed":
        attempt.end(Attempt.State.START_FAILED, now, "could not start" + detail)
    elif news.state == "timed_out" or (attempt.is_overdue(now) and not _is_its_own_exit(news)):
        attempt.end(Attempt.State.TIMED_OUT, now, "ran past its wall time limit")
    elif news.state == "stopped":
        counts = not spanned_an_outage(attempt, heartbeats.up_since("web"))
        attempt.end(Attempt.State.LOST, now, "stopped by its site" + detail, counts=counts)
    else:
        exited = f"exited with code {news.exit_code}{detail}"
        attempt.end(
            Attempt.State.FAILED,
            now,
            (news.message or "it gave no exit code") if news.exit_code is None else exited,
        )


def _is_its_own_exit(news: News) -> bool:
    """Late news of an ordinary exit is not a time-out. Codes from 128 mean a signal."""
    return news.state == "failed" and 0 < (news.exit_code or 0) < 128


def _hand_out(attempts: list[LiveAttempt], now: datetime, lease_s: int) -> list[Start]:
    if not attempts:
        return []
    rows = Attempt.objects.select_related("job__project").in_bulk([each.id for each in attempts])
    for attempt in attempts:
        # Only the first time: an agent that asks but never starts must not keep the job forever.
        if not attempt.handed_out_at:
            attempt.renew(now, lease_s)
    return [_start(rows[each.id], each.lease_expires_at - now) for each in attempts]


def _start(attempt: Attempt, lease_left: timedelta) -> Start:
    job, requirement = attempt.job, from_stored(attempt.job.requirement)
    return Start(
        attempt=attempt.pk,
        job=JobToRun(
            **job.as_submitted.fields(project=job.project.name),
            id=job.pk,
            project_id=job.project_id,
            sw_platform=requirement.sw_platform,
            base_platform=requirement.base_platform,
        ),
        gpus=attempt.device_ids,
        gpu_count=attempt.gpu_count,
        share_mib=attempt.share_mib,
        expires_in_s=max(lease_left.total_seconds(), 0),
    )


def _note_sync(site: Site, now: datetime) -> None:
    if site.synced_at is None or now - site.synced_at > _SYNC_NOTED_EVERY:
        sql.run(
            """UPDATE sites_site SET synced_at = now() WHERE id = (
                   SELECT id FROM sites_site WHERE id = %(id)s FOR NO KEY UPDATE SKIP LOCKED)""",
            id=site.pk,
        )
