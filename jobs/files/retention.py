"""Which file sets are still needed, and the deleting of those that are not."""

from collections import defaultdict
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from core import journal, sql
from core.journal import Actor
from gpubroker.errors import Conflict
from jobs.files import sets
from jobs.files.store import BACKUP_LOCK, LINKS_LAST_S, store
from jobs.models import Dependency, Discarded, FileSet, Job

Kind = FileSet.Kind

_UNFINISHED_KEPT_FOR = timedelta(days=2)
_SWEPT_AT_ONCE = 200


def delete(file_set: FileSet, by: Actor) -> int:
    """Returns how many bytes that freed."""
    if needy := list(_jobs_that_need(file_set).order_by("pk").values_list("pk", flat=True)):
        raise Conflict(f"unfinished jobs need {file_set}: {journal.listed(needy)}")
    with transaction.atomic():
        journal.record(by, f"deleted {file_set} of {file_set.project}")
        return sets.remove(file_set.project_id, FileSet.objects.filter(pk=file_set.pk))


def prune(before: datetime, most: int) -> int:
    """Removes old sets that no unfinished job needs. Returns how many."""
    abandoned_before = max(timezone.now() - _UNFINISHED_KEPT_FOR, before)
    old = FileSet.objects.filter(
        Q(offered_at__lt=before) | Q(stored_at=None, offered_at__lt=abandoned_before)
    )
    if not old.exists():
        return 0
    unfinished = Job.objects.unfinished()
    is_needed = (
        Q(kind=Kind.UPLOAD, digest__in=_uploads_in_use())
        | Q(Exists(unfinished.filter(pk=OuterRef("job"))), kind=Kind.CHECKPOINT)
        | Q(Exists(Dependency.objects.unfinished().filter(on=OuterRef("job"))), kind=Kind.OUTPUTS)
    )
    return remove_all(old.exclude(is_needed), most)


def remove_all(file_sets: QuerySet[FileSet], most: int | None = None) -> int:
    by_project = defaultdict[int, list[int]](list)
    for project_id, key in file_sets.order_by("project").values_list("project", "pk")[:most]:
        by_project[project_id].append(key)
    for project_id, ids in by_project.items():
        sets.remove(project_id, file_sets.filter(pk__in=ids))
    return sum(map(len, by_project.values()))


def sweep() -> None:
    """Delete discarded objects from the store, which may be slow, so no worker waits for it."""
    while _sweep_some() == _SWEPT_AT_ONCE:
        pass


@transaction.atomic
def _sweep_some() -> int:
    rows = Discarded.objects.filter(due_at__lte=Now()).select_for_update(skip_locked=True)
    due = list(rows[:_SWEPT_AT_ONCE])
    if not (due and sql.run("SELECT pg_try_advisory_xact_lock_shared(%(n)s)", n=BACKUP_LOCK)[0][0]):
        return 0
    for each in due:
        store().delete(each.key)
    store().tidy()
    # A link that is still valid could put the object back, so it is deleted a second time.
    swept = Discarded.objects.filter(pk__in=[each.pk for each in due])
    swept.filter(was_deleted=True).delete()
    swept.update(was_deleted=True, due_at=Now() + timedelta(seconds=2 * LINKS_LAST_S))
    return len(due)


def _jobs_that_need(file_set: FileSet) -> QuerySet[Job]:
    unfinished = Job.objects.unfinished()
    match file_set.kind:
        case Kind.UPLOAD:
            names_it = Q(request__contains={"upload": file_set.digest})
            names_it |= Q(request__contains={"inputs": [{"upload": file_set.digest}]})
            return unfinished.filter(names_it, submitter=file_set.owner_id)
        case Kind.OUTPUTS:
            return unfinished.filter(dependencies__on=file_set.job_id)
        case Kind.CHECKPOINT:
            return unfinished.filter(pk=file_set.job_id or 0)
    return unfinished.none()


def _uploads_in_use() -> list[str]:
    rows = sql.run(
        """SELECT DISTINCT jsonb_path_query(request, 'lax $.upload') #>> '{}' FROM jobs_job
           WHERE state IN ('pending', 'assigned', 'running')
           UNION SELECT jsonb_path_query(request, 'lax $.inputs[*].upload') #>> '{}' FROM jobs_job
           WHERE state IN ('pending', 'assigned', 'running')"""
    )
    return [digest for (digest,) in rows if digest]
