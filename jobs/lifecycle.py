"""Moves attempts, and their jobs with them, from one state to the next.

Locks are always taken in the order site, node, job, GPU, and by rising id within each.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from msgspec import Struct
from msgspec.structs import asdict

from core import changes, journal, sql
from core.journal import Actor
from core.models import Topic
from gpubroker.errors import Conflict
from jobs.models import LIVE, Attempt, Job, JobQuerySet
from sites.models import Node, Site

_UNFINISHED = (Job.State.PENDING, Job.State.ASSIGNED, Job.State.RUNNING)
_RETRIED = (Attempt.State.START_FAILED, Attempt.State.LOST, Attempt.State.WITHDRAWN)


class LiveAttempt(Struct):
    """An attempt and its job, both locked. `live_attempts` saves whatever is changed here."""

    id: int
    job_id: int
    node_id: int | None
    state: str
    handed_out_at: datetime | None
    queued_at: datetime | None
    started_at: datetime | None
    heard_at: datetime | None
    lease_expires_at: datetime
    flagged_at: datetime | None
    ended_at: datetime | None
    exit_code: int | None
    message: str

    job_state: str
    walltime_s: int | None
    max_attempts: int
    retry_on_failure: bool
    attempts_used: int
    outcome: str

    @property
    def is_cancelled(self) -> bool:
        return self.job_state == Job.State.CANCELLED

    def is_overdue(self, now: datetime) -> bool:
        if not (self.started_at and self.walltime_s):
            return False
        return now - self.started_at >= timedelta(seconds=self.walltime_s)

    def renew(self, now: datetime, lease_s: int) -> None:
        self.handed_out_at = self.handed_out_at or now
        self.heard_at, self.flagged_at = now, None
        self.lease_expires_at = now + timedelta(seconds=lease_s)

    def queue(self, now: datetime) -> None:
        if self.state == Attempt.State.ASSIGNED:
            self.state, self.queued_at = Attempt.State.QUEUED, now

    def start(self, now: datetime) -> None:
        self.state, self.started_at = Attempt.State.RUNNING, self.started_at or now
        if not self.is_cancelled:
            self.job_state = Job.State.RUNNING

    def end(self, state: str, now: datetime, message: str, *, counts: bool = True) -> None:
        self.state, self.ended_at, self.message = state, now, message
        self.attempts_used += counts
        if self.is_cancelled:
            return
        may_retry = state in _RETRIED or (state == Attempt.State.FAILED and self.retry_on_failure)
        if may_retry and self.attempts_used < self.max_attempts:
            self.job_state = Job.State.PENDING
            return
        succeeded = state == Attempt.State.SUCCEEDED
        self.job_state = Job.State.SUCCEEDED if succeeded else Job.State.FAILED
        self.outcome = (
            f"attempt {self.attempts_used} of {self.max_attempts}: " * may_retry + message
        )


@contextmanager
def live_attempts(condition: str, **params: Any) -> Iterator[list[LiveAttempt]]:
    """Lock the live attempts `a` that an SQL condition finds, and save them afterwards."""
    with transaction.atomic():
        job_ids = sql.column(
            f"""SELECT id FROM jobs_job WHERE id = ANY(ARRAY(SELECT job_id FROM jobs_attempt a
                WHERE {condition})) ORDER BY id FOR NO KEY UPDATE""",
            **params,
        )
        attempts = _read(condition, job_ids, params) if job_ids else []
        before = [asdict(attempt) for attempt in attempts]
        yield attempts
        _save([(old, new) for old, new in zip(before, attempts, strict=True) if old != asdict(new)])


def _read(condition: str, job_ids: list[int], params: dict[str, Any]) -> list[LiveAttempt]:
    return sql.records(
        LiveAttempt,
        f"""SELECT a.id, a.job_id, a.node_id, a.state, a.handed_out_at, a.queued_at, a.started_at,
                a.heard_at, a.lease_expires_at, a.flagged_at, a.ended_at, a.exit_code, a.message,
                j.state AS job_state, j.walltime_s, j.max_attempts, j.retry_on_failure,
                j.attempts_used, j.outcome
            FROM jobs_attempt a JOIN jobs_job j ON j.id = a.job_id
            WHERE a.job_id = ANY(%(locked)s) AND a.ended_at IS NULL AND ({condition})
            ORDER BY a.id""",
        locked=sql.as_array(job_ids),
        **params,
    )


def _save(changed: list[tuple[dict[str, Any], LiveAttempt]]) -> None:
    if not changed:
        return
    sql.run(
        """UPDATE jobs_attempt a SET state = new.state, handed_out_at = new.handed_out_at,
               queued_at = new.queued_at, started_at = new.started_at, heard_at = new.heard_at,
               lease_expires_at = CASE WHEN new.ended_at IS NULL THEN new.lease_expires_at END,
               flagged_at = new.flagged_at,
               ended_at = new.ended_at, exit_code = new.exit_code, message = new.message
           FROM json_populate_recordset(NULL::jobs_attempt, %(rows)s) new
           WHERE a.id = new.id""",
        prepare=True,
        rows=sql.as_json([new for _, new in changed]),
    )
    if moved := [new for old, new in changed if new.ended_at or old["job_state"] != new.job_state]:
        _save_jobs(moved)
    if ended := [attempt.id for attempt in moved if attempt.ended_at]:
        sql.run(
            "DELETE FROM jobs_allocation WHERE attempt_id = ANY(%(ids)s)", ids=sql.as_array(ended)
        )
    changes.record(Topic.JOB, [attempt.job_id for attempt in moved], wake=bool(ended))


def _save_jobs(attempts: list[LiveAttempt]) -> None:
    sql.run(
        """UPDATE jobs_job j SET state = new.job_state, attempts_used = new.attempts_used,
               outcome = new.outcome,
               requeued_at = CASE WHEN waits THEN new.ended_at ELSE j.requeued_at END,
               finished_at = coalesce(j.finished_at, CASE WHEN NOT waits THEN new.ended_at END),
               attempt_id = CASE WHEN ran THEN j.attempt_id END,
               site_id = CASE WHEN ran THEN j.site_id END
           FROM json_to_recordset(%(rows)s) new(job_id bigint, job_state text, attempts_used int,
                   outcome text, ended_at timestamptz, handed_out_at timestamptz),
               LATERAL (SELECT new.job_state = 'pending') w(waits),
               LATERAL (SELECT NOT waits AND new.handed_out_at IS NOT NULL) r(ran)
           WHERE j.id = new.job_id""",
        prepare=True,
        rows=sql.as_json(attempts),
    )


@transaction.atomic
def cancel(jobs: JobQuerySet, by: Actor) -> list[int]:
    """Returns the ids of those that were unfinished.

    A job that a site may be running keeps its GPUs until the site confirms that it stopped.
    """
    unfinished = jobs.filter(state__in=_UNFINISHED).order_by("pk").select_for_update(no_key=True)
    ids = list(unfinished.values_list("pk", flat=True))
    now, outcome = timezone.now(), f"cancelled by {by}"
    Job.objects.filter(pk__in=ids).update(
        state=Job.State.CANCELLED, finished_at=now, outcome=outcome
    )
    changes.record(Topic.JOB, ids)
    _record_cancelling_for_others(ids, by)
    with _of_jobs(ids) as attempts:
        for attempt in attempts:
            if not attempt.handed_out_at:
                attempt.end(Attempt.State.WITHDRAWN, now, outcome, counts=False)
    return ids


def _record_cancelling_for_others(ids: Collection[int], by: Actor) -> None:
    of_others = Job.objects.filter(pk__in=ids).exclude(submitter__username=by.name)
    by_site = defaultdict[int, list[int]](list)
    for site_id, job_id in of_others.order_by("pk").values_list("site", "pk"):
        by_site[site_id].append(job_id)
    for site_id, found in by_site.items():
        noun = "job" if len(found) == 1 else "jobs"
        journal.record(by, f"cancelled {noun} {journal.listed(found, most=500)}", site_id)


def fail_waiting(causes: Mapping[int, str]) -> None:
    for job_id, cause in sorted(causes.items()):
        Job.objects.filter(pk=job_id, state=Job.State.PENDING).update(
            state=Job.State.FAILED, finished_at=timezone.now(), outcome=f"brokerage failed: {cause}"
        )
    changes.record(Topic.JOB, list(causes), wake=False)


def settle(job: Job, state: str, by: Actor) -> None:
    """End an attempt whose gateway fell silent, on the word of someone who looked."""
    with _of_jobs([job.pk]) as attempts:
        if not (attempts and attempts[0].flagged_at):
            raise Conflict(f"{job} has no attempt whose gateway has fallen silent")
        attempts[0].end(state, timezone.now(), f"settled as {state} by {by}")
        journal.record(by, f"settled {job} as {state}", job.site_id)


def keep_busy_node(node: Node, **_: Any) -> None:
    if live := Attempt.objects.filter(LIVE, node=node).count():
        raise Conflict(
            f"{node} has live attempts ({live}); drain it and wait, or cancel their jobs"
        )


def keep_placement_while_busy(site: Site, **_: Any) -> None:
    """Neither kind of attempt shows in the other kind's books, so GPUs would be given out twice."""
    if live := Attempt.objects.filter(LIVE, site=site).count():
        raise Conflict(f"{site} has live attempts ({live}); drain it before changing its placement")


def _of_jobs(ids: Collection[int]) -> AbstractContextManager[list[LiveAttempt]]:
    return live_attempts("a.job_id = ANY(%(jobs)s) AND a.ended_at IS NULL", jobs=sql.as_array(ids))
