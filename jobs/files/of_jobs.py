"""The file sets that a job starts from, and those that it has returned."""

from django.db.models import Exists, OuterRef, Q
from django.http import Http404

from gpubroker.errors import Conflict, InvalidInput, quoted
from gpubroker.protocol.files import StartingFiles
from gpubroker.protocol.jobs import JobInput
from jobs.models import Attempt, FileSet, Job
from jobs.records import read_jobs

Kind = FileSet.Kind


def starting_files(job: Job) -> list[StartingFiles]:
    """In the order in which they are put in place, so that the checkpoint has the last word."""
    asked, found = job.as_submitted, []
    for each in [JobInput(".", asked.upload)] * bool(asked.upload) + asked.inputs:
        if each.upload:
            file_set = (
                FileSet.objects.uploads_of(job.submitter_id).filter(digest=each.upload).first()
            )
        else:
            file_set = latest_outputs(each.job or 0)
        if file_set is None:
            what = f"the upload {each.upload}" if each.upload else f"the outputs of job {each.job}"
            raise InvalidInput(f"its input {quoted(each.path)}, {what}, has been deleted")
        found.append(StartingFiles(file_set.pk, "upload" if each.upload else "outputs", each.path))
    if asked.checkpoint and (checkpoint := _latest_checkpoint(job.pk)):
        found.append(StartingFiles(checkpoint.pk, "checkpoint", "."))
    return found


def latest_outputs(job_id: int) -> FileSet | None:
    """Of the last attempt that ran. An earlier attempt's are never passed off as the job's."""
    outputs = FileSet.objects.stored().filter(job=job_id, kind=Kind.OUTPUTS).latest_first()
    ran = Q(started_at__isnull=False) | Exists(outputs.filter(attempt=OuterRef("pk")))
    last = Attempt.objects.filter(ran, job=job_id).order_by("-pk").values("pk")[:1]
    return outputs.filter(attempt=last).first()


def returned(job: Job, kind: str) -> FileSet:
    """Raises an error that says why, if there is none."""
    if not getattr(job.as_submitted, kind):
        raise Http404(f"{job} declared no {kind}")
    stored = FileSet.objects.stored().filter(job=job, kind=kind).latest_first()
    if kind == Kind.CHECKPOINT:
        found = stored.first()
    else:
        found = latest_outputs(job.pk) if job.finished_at else None
    if found:
        return found
    attempts = read_jobs([job.pk])[0].attempts
    others = job.file_sets.filter(stored_at__isnull=False).exists()
    hint = f"; `gpubroker files list --job {job.pk}` shows what it has stored" * others
    if not job.finished_at:
        unsaved = ", and has saved no checkpoint" * (kind == Kind.CHECKPOINT)
        why = f" ({attempts[-1].note})" if attempts and attempts[-1].note else ""
        raise Conflict(f"{job} is still {job.state}{unsaved}{why}{hint}")
    if attempts and not attempts[-1].ended_at:
        raise Conflict(f"{job} is still stopping at {attempts[-1].place}{hint}")
    if attempts and attempts[-1].holding:
        raise Conflict(f"{job} has not returned its {kind}: {attempts[-1].holding}{hint}")
    raise Http404(
        f"{job} returned no {kind} ({job.outcome}), or they have been deleted; "
        f"its log may say more{hint}"
    )


def _latest_checkpoint(job_id: int) -> FileSet | None:
    return FileSet.objects.stored().filter(job=job_id, kind=Kind.CHECKPOINT).latest_first().first()
