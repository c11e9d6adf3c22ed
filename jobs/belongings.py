"""Checks what a submitted job names of its submitter's: uploads, other jobs, secrets, storage."""

from functools import cached_property

from core import sql
from core.callers import Caller
from gpubroker.errors import Conflict, InvalidInput, in_field
from jobs.models import FileSet, Job, Project, Secret
from jobs.requirements.request import JobRequest


class Belongings:
    """For one request. It looks each thing up once, and only if a job names it."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._uploads: set[str | None] = {None}
        self._jobs: set[tuple[int, int]] = set()

    def check(self, job: JobRequest, project: str, project_id: int) -> None:
        self._check_upload(job.upload)
        for position, each in enumerate(job.inputs):
            with in_field(f"inputs[{position}]"):
                self._check_upload(each.upload)
                if each.job:
                    self._check_outputs(each.job, project_id)
        for name in job.secrets:
            if name not in self._secrets:
                raise InvalidInput(
                    f"you have no secret {name}; `gpubroker secret set {name}` stores it", "secrets"
                )
        if (job.outputs or job.checkpoint) and project_id in self._without_room:
            raise Conflict(
                f"{project} has used up its storage quota, so the job's results could not be "
                "stored; `gpubroker files list` shows what to delete"
            )

    def _check_upload(self, upload: str | None) -> None:
        if upload in self._uploads:
            return
        if not FileSet.objects.uploads_of(self._caller.user_id).filter(digest=upload).exists():
            raise InvalidInput("you have sent no such upload; POST it to /uploads first", "upload")
        self._uploads.add(upload)

    def _check_outputs(self, job_id: int, for_project_id: int) -> None:
        if (job_id, for_project_id) in self._jobs:
            return
        if not (other := Job.objects.owned_by(self._caller).filter(pk=job_id).first()):
            raise InvalidInput(f"there is no job {job_id} in your projects", "job")
        if not other.as_submitted.outputs:
            raise InvalidInput(f"{other} declared no outputs", "job")
        if theirs := set(other.project.trusted_sites.all()):
            own = set(Project.objects.get(pk=for_project_id).trusted_sites.all())
            if not (own and own <= theirs):
                raise InvalidInput(
                    f"{other} is of {other.project}, which does not trust every site where this "
                    "job could run",
                    "job",
                )
        self._jobs.add((job_id, for_project_id))

    @cached_property
    def _secrets(self) -> set[str]:
        own = Secret.objects.filter(user=self._caller.user_id or 0)
        return set(own.values_list("name", flat=True))

    @cached_property
    def _without_room(self) -> set[int]:
        rows = sql.run(
            """SELECT id FROM jobs_project LEFT JOIN jobs_storage ON project_id = id
               WHERE coalesce(used_bytes, 0) >= max_storage_mib::bigint << 20""",
            prepare=True,
        )
        return {project_id for (project_id,) in rows}
