"""Checks submitted jobs and stores them, all or nothing."""

import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from itertools import islice

import msgspec
from django.conf import settings
from django.db import transaction
from django.db.models.functions import Now
from msgspec import Struct
from msgspec.structs import replace
from rest_framework.exceptions import PermissionDenied

from core import changes, sql
from core.callers import Caller
from core.group_commit import GroupCommit
from core.models import Topic
from gpubroker.decoding import convert
from gpubroker.errors import Conflict, InvalidInput, quoted, unknown
from jobs import tallies
from jobs.belongings import Belongings
from jobs.lifecycle import dependencies
from jobs.models import DEFAULT_PROJECT, Job, Project, Submission
from jobs.requirements.request import JobRequest, requirement_of
from jobs.requirements.requirement import Requirement, to_stored
from sites.models import Site

MOST_JOBS_AT_ONCE = 10_000
MOST_JOB_BYTES = 256 << 10
KEYS_KEPT_FOR = timedelta(days=7)


class NewJob(Struct):
    request: JobRequest
    requirement: Requirement
    project: str
    project_id: int


class Checker:
    """Reads the jobs of one request, looking each name up once."""

    def __init__(self, caller: Caller) -> None:
        if not caller.may_submit:
            raise PermissionDenied("only a member of a project may submit or match jobs")
        self._caller, self._belongings = caller, Belongings(caller)

    def runnable(self, data: object) -> NewJob:
        job = self.matchable(data)
        if not (job.request.command and job.request.command[0]):
            raise InvalidInput('this field is required, as in ["python", "train.py"]', "command")
        if (size := len(msgspec.json.encode(job.request))) > MOST_JOB_BYTES:
            raise InvalidInput(
                f"the job takes {size:,} bytes, over the limit of {MOST_JOB_BYTES >> 10} KiB; "
                "send large values as files"
            )
        self._belongings.check(job.request, job.project, job.project_id)
        return job

    def matchable(self, data: object) -> NewJob:
        request = convert(data, JobRequest)
        site_ids = {}
        for field in ("sites", "exclude_sites"):
            for name in getattr(request, field):
                if name not in self._site_names:
                    raise unknown("site", name, self._site_names, field)
                site_ids[name] = self._site_names[name]
        project, requirement = request.project or self._default_project(), requirement_of(request)
        if site_ids:
            requirement = replace(requirement, site_ids=tuple(sorted(site_ids.items())))
        return NewJob(request, requirement, project, self._project_id(project))

    def _default_project(self) -> str:
        own = self._caller.projects
        if self._caller.is_admin or DEFAULT_PROJECT in own:
            return DEFAULT_PROJECT
        if len(own) > 1:
            raise InvalidInput(f"name one of your projects: {', '.join(sorted(own))}", "project")
        return next(iter(own))

    def _project_id(self, name: str) -> int:
        if name in self._caller.projects:
            return self._caller.projects[name]
        if not self._caller.is_admin:
            own = ", ".join(sorted(self._caller.projects))
            raise PermissionDenied(f"you are not in the project {quoted(name)}; yours: {own}")
        if name not in self._every_project:
            raise unknown("project", name, self._every_project, "project")
        return self._every_project[name]

    @cached_property
    def _every_project(self) -> dict[str, int]:
        return dict(Project.objects.values_list("name", "pk"))

    @cached_property
    def _site_names(self) -> dict[str, int]:
        return dict(Site.objects.values_list("name", "pk"))


Submitted = tuple[list[int], datetime]


def submit(jobs: Sequence[NewJob], caller: Caller) -> Submitted:
    """Returns the new jobs' ids, in the order given, and the time of submission."""
    if not caller.is_admin:
        _check_room_to_wait(jobs)
    rows: list[dict[str, object]] = [
        {
            "project_id": job.project_id,
            "submitter_id": caller.user_id,
            "name": job.request.name,
            "priority": job.request.priority,
            "walltime_s": job.request.walltime_s,
            "max_attempts": job.request.max_attempts,
            "retry_on_failure": job.request.retry_on_failure,
            "request": job.request,
            "requirement": to_stored(job.requirement),
        }
        for job in jobs
    ]
    needs = [{each.job for each in job.request.inputs if each.job} for job in jobs]
    if any(needs):
        with transaction.atomic():
            ids, submitted_at = _insert([rows])[0]
            dependencies.block({key: on for key, on in zip(ids, needs, strict=True) if on})
        return ids, submitted_at
    # A long list would keep single jobs waiting.
    return _insert_in_group(rows) if len(rows) == 1 else _insert([rows])[0]


def _check_room_to_wait(jobs: Sequence[NewJob]) -> None:
    most, second = settings.MOST_WAITING_JOBS, int(time.monotonic())
    for (project, project_id), more in Counter(
        (job.project, job.project_id) for job in jobs
    ).items():
        if _waiting(project_id, second) + more > most:
            raise Conflict(f"{project} may have at most {most:,} jobs waiting")


@lru_cache(maxsize=1024)
def _waiting(project_id: int, second: int) -> int:
    return tallies.counts([project_id])[Job.State.PENDING]


def _insert(lists: Sequence[list[dict[str, object]]]) -> list[Submitted]:
    [(ids, submitted_at)] = sql.run(
        f"""WITH made AS (
                INSERT INTO jobs_job (project_id, submitter_id, name, priority, walltime_s,
                    max_attempts, retry_on_failure, request, requirement)
                SELECT project_id, submitter_id, name, priority, walltime_s,
                    max_attempts, retry_on_failure, request, requirement
                FROM json_populate_recordset(NULL::jobs_job, %(rows)s)
                RETURNING id
            ), recorded AS ({changes.recording(Topic.JOB, "ARRAY(TABLE made)")})
            SELECT array_agg(id ORDER BY id), statement_timestamp() FROM made""",
        prepare=True,
        rows=sql.as_json([row for rows in lists for row in rows]),
    )
    changes.announce()
    in_order = iter(ids)
    return [(list(islice(in_order, len(rows))), submitted_at) for rows in lists]


_insert_in_group = GroupCommit(_insert)


@transaction.atomic
def submit_once(jobs: Sequence[NewJob], caller: Caller, key: str) -> list[int]:
    """Like `submit`, but a repeat with the same key gives the same ids and stores nothing."""
    requests = msgspec.json.encode([job.request for job in jobs], order="deterministic")
    digest = hashlib.sha256(requests).hexdigest()
    submission, is_new = Submission.objects.get_or_create(
        {"digest": digest}, user_id=caller.user_id or 0, key=key
    )
    if is_new:
        submission.job_ids, _ = submit(jobs, caller)
        submission.save(update_fields=["job_ids"])
    elif submission.digest != digest:
        raise Conflict(f"the Idempotency-Key {quoted(key)} was used for other jobs")
    return submission.job_ids


def forget_old_keys() -> None:
    Submission.objects.filter(made_at__lt=Now() - KEYS_KEPT_FOR).delete()
