"""A job whose input is another job's outputs is blocked until those have all arrived."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from core import changes
from core.locks import lock
from core.models import Topic
from jobs.files.of_jobs import latest_outputs
from jobs.models import Allocation, Dependency, Job


def block(needs: Mapping[int, Collection[int]]) -> None:
    """Call this in the transaction that creates the jobs. `needs` has the jobs that each needs."""
    Job.objects.filter(pk__in=list(needs)).update(is_blocked=True)
    Dependency.objects.bulk_create(
        Dependency(job_id=job_id, on_id=other) for job_id in needs for other in needs[job_id]
    )
    transaction.on_commit(resolve)


def resolve() -> None:
    """Release the jobs that have all that they wait for, and fail those that never will."""
    while ended := list(_awaited().exclude(finished_at=None).order_by("pk")):
        verdicts = {job.pk: why for job in ended if (why := _failure_of(job)) is not None}
        if not (verdicts and _apply(verdicts)):
            return


def _awaited() -> QuerySet[Job]:
    return Job.objects.filter(pk__in=Dependency.objects.filter(is_awaited=True).values("on"))


def _failure_of(job: Job) -> str | None:
    """Why its outputs will not come. Empty if they are here, and None if they may yet be."""
    if job.state != Job.State.SUCCEEDED:
        return f"{job}, whose outputs it needs, " + (
            "was cancelled" if job.state == Job.State.CANCELLED else "failed"
        )
    for allocation in Allocation.objects.filter(attempt=job.attempt_id or 0):
        if held := allocation.holding:
            is_lost = held.until < timezone.now()
            return f"some outputs of {job} never left its node" if is_lost else None
    return "" if latest_outputs(job.pk) else f"{job} returned no outputs, or they were deleted"


@transaction.atomic
def _apply(failures: Mapping[int, str]) -> bool:
    """Returns whether it failed any job, since others may wait for that one."""
    settled = Dependency.objects.filter(is_awaited=True, on__in=list(failures))
    rows = list(settled.values_list("pk", "job", "on"))
    ids = lock(Job.objects.filter(pk__in={job_id for _, job_id, _ in rows}))
    settled.filter(pk__in=[key for key, *_ in rows]).update(is_awaited=False)
    blocked = Job.objects.filter(pk__in=ids, state=Job.State.PENDING, is_blocked=True)
    by_cause = defaultdict[str, list[int]](list)
    for _, job_id, other in rows:
        if failures[other]:
            by_cause[failures[other]].append(job_id)
    for cause, failed in by_cause.items():
        blocked.filter(pk__in=failed).update(
            state=Job.State.FAILED, finished_at=timezone.now(), outcome=cause
        )
    still_waits = Exists(Dependency.objects.filter(job=OuterRef("pk"), is_awaited=True))
    blocked.filter(~still_waits).update(is_blocked=False)
    changes.record(Topic.JOB, ids)
    return bool(by_cause)
