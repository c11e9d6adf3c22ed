"""Jobs as the API shows them, read with their attempts in one statement."""

from collections.abc import Collection, Iterator
from datetime import datetime

from msgspec import Struct, convert
from msgspec.structs import asdict

from core import sql
from core.callers import Caller
from gpubroker.protocol.jobs import (
    AttemptDetail,
    AttemptSummary,
    Event,
    Job,
    JobDetail,
    JobSpec,
    State,
)
from jobs.requirements.wording import described


class StoredAttempt(AttemptDetail, kw_only=True):
    site_id: int
    candidates: int
    queued_at: datetime | None
    flagged_at: datetime | None


class StoredJob(Struct):
    id: int
    state: State
    project_id: int
    project: str
    submitter_id: int | None
    submitter: str
    request: JobSpec
    requirement: str
    submitted_at: datetime
    site_id: int | None = None
    finished_at: datetime | None = None
    outcome: str = ""
    attempts_used: int = 0
    attempt_id: int | None = None
    is_blocked: bool = False
    attempts: list[StoredAttempt] = []

    @property
    def attempt(self) -> StoredAttempt | None:
        return next((each for each in self.attempts if each.attempt == self.attempt_id), None)

    def summary(self, caller: Caller) -> Job:
        request = asdict(self.request)
        request["project"] = self.project
        if caller.user_id != self.submitter_id:
            request["env"] = dict.fromkeys(request["env"], "(hidden)")
        requirement, asks_for = described(self.requirement)
        attempt = self.attempt
        return Job(
            **request,
            id=self.id,
            state=self.state,
            submitter=self.submitter,
            submitted_at=self.submitted_at,
            requirement=requirement,
            asks_for=asks_for,
            assignment=attempt and convert(attempt, AttemptSummary, from_attributes=True),
            attempts_used=self.attempts_used,
            finished_at=self.finished_at,
            exit_code=attempt.exit_code if attempt else None,
            outcome=self.outcome or None,
            end_reason=self._end_reason(),
            held_results=attempt.held_results if attempt else None,
        )

    def detail(self, caller: Caller) -> JobDetail:
        site_ids = caller.sites_shown_for(self.project_id)
        shown = [each for each in self.attempts if site_ids is None or each.site_id in site_ids]
        return JobDetail(
            **asdict(self.summary(caller)),
            attempts=convert(shown, list[AttemptDetail], from_attributes=True),
            events=self._events(shown),
        )

    def _end_reason(self) -> str | None:
        if self.state != "failed":
            return self.state if self.finished_at else None
        if self.is_blocked:
            return "dependency_failed"
        return self.attempts[-1].state if self.attempts else "failed"

    def _events(self, attempts: list[StoredAttempt]) -> list[Event]:
        """Read off the timestamps, so that the two cannot disagree."""
        found = [Event(self.submitted_at, "submitted", None, f"submitted by {self.submitter}")]
        found += [event for attempt in attempts for event in _events_of(attempt)]
        if self.finished_at and (found[-1].event, found[-1].message) != (self.state, self.outcome):
            position = sum(event.at <= self.finished_at for event in found)
            found.insert(position, Event(self.finished_at, self.state, None, self.outcome))
        return found


def read_jobs(ids: Collection[int]) -> list[StoredJob]:
    """In the order of `ids`, without those that do not exist."""
    return sql.records(
        StoredJob,
        """SELECT j.*, p.name AS project, u.username AS submitter, ARRAY(
               SELECT to_json(found) FROM (
                   SELECT a.id AS attempt, a.site_id, a.alternative, a.candidates, a.state,
                       a.assigned_at, a.started_at, a.ended_at, a.exit_code, a.message,
                       (SELECT name FROM sites_site WHERE id = a.site_id) AS site,
                       nullif(a.model, '') AS model, nullif(l.node_name, '') AS node,
                       l.device_ids AS gpus, l.gpu_count, l.share_mib, l.queued_at, l.flagged_at,
                       l.flagged_at IS NOT NULL AND a.ended_at IS NULL AS flagged,
                       nullif(l.batch_id, '') AS batch_id, l.held_results,
                       ARRAY(SELECT json_build_object(
                                 'rank', rank, 'node', nullif(node_name, ''), 'gpus', device_ids)
                             FROM jobs_allocation WHERE attempt_id = a.id ORDER BY rank) AS nodes
                   FROM jobs_attempt a, LATERAL (
                       SELECT * FROM jobs_allocation WHERE attempt_id = a.id AND rank = 0 LIMIT 1) l
                   WHERE a.job_id = j.id ORDER BY a.id) found) AS attempts
           FROM unnest(%(ids)s::bigint[]) WITH ORDINALITY wanted(id, position),
               LATERAL (SELECT * FROM jobs_job WHERE id = wanted.id LIMIT 1) j
           JOIN jobs_project p ON p.id = j.project_id JOIN auth_user u ON u.id = j.submitter_id
           ORDER BY position""",
        prepare=True,
        ids=sql.as_array(ids),
    )


def _events_of(attempt: StoredAttempt) -> Iterator[Event]:
    gpus = f", {attempt.gpu_count} x {attempt.model}" if attempt.gpu_count else ""
    chosen = (
        f"the best of {attempt.candidates} choices" if attempt.candidates > 1 else "the only choice"
    )
    queued = "being prepared" if attempt.node else "in the site's batch system"
    moments = [
        (attempt.assigned_at, "assigned", f"to {attempt.place}{gpus}: {chosen}"),
        (attempt.queued_at, "queued", queued),
        (attempt.started_at, "running", f"at {attempt.place}"),
        (attempt.flagged_at, "flagged", "the site's gateway has fallen silent"),
        (attempt.ended_at, attempt.state, attempt.message),
    ]
    return (Event(at, event, attempt.attempt, message) for at, event, message in moments if at)
