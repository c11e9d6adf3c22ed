"""Jobs with their attempts, read in one statement."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from core import sql
from jobs.requirements.request import JobRequest


class AttemptRow(Struct):
    id: int
    site_id: int
    site: str
    node_name: str
    device_ids: list[str]
    gpu_count: int
    model: str
    share_mib: int | None
    alternative: int | None
    candidates: int
    state: str
    assigned_at: datetime
    queued_at: datetime | None
    started_at: datetime | None
    flagged_at: datetime | None
    ended_at: datetime | None
    exit_code: int | None
    message: str

    @property
    def place(self) -> str:
        return f"{self.site}/{self.node_name}" if self.node_name else self.site


class JobRow(Struct):
    id: int
    state: str
    project_id: int
    project: str
    submitter: str
    site_id: int | None
    request: JobRequest
    requirement: str
    submitted_at: datetime
    finished_at: datetime | None
    outcome: str
    attempts_used: int
    attempt_id: int | None
    attempts: list[AttemptRow]

    @property
    def attempt(self) -> AttemptRow | None:
        return next((each for each in self.attempts if each.id == self.attempt_id), None)


def read_jobs(ids: Collection[int]) -> list[JobRow]:
    """In the order of `ids`, without those that do not exist."""
    return sql.records(
        JobRow,
        """SELECT j.*, p.name AS project, u.username AS submitter, ARRAY(
               SELECT to_json(attempt) FROM (
                   SELECT a.*, (SELECT name FROM sites_site WHERE id = a.site_id) AS site
                   FROM jobs_attempt a WHERE job_id = j.id ORDER BY id) attempt) AS attempts
           FROM unnest(%(ids)s::bigint[]) WITH ORDINALITY wanted(id, position),
               LATERAL (SELECT * FROM jobs_job WHERE id = wanted.id LIMIT 1) j
           JOIN jobs_project p ON p.id = j.project_id JOIN auth_user u ON u.id = j.submitter_id
           ORDER BY position""",
        prepare=True,
        ids=sql.as_array(ids),
    )
