"""Prunes what is past its retention. Each step is bounded, and the next run carries on."""

from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from broker.models import LoginAttempt, Sample
from core.models import Entry, Outage
from jobs import submission, usage
from jobs.files import retention
from jobs.models import Attempt, Dependency, FileSet, Job, LogChunk
from sites.models import Snapshot

_BATCH = 2000


def prune() -> bool:
    """Returns whether a full batch went, so that more may be due."""
    now = timezone.now()
    jobs_from, files_from, history_from = (
        now - timedelta(days=days)
        for days in (settings.KEEP_JOBS_DAYS, settings.KEEP_FILES_DAYS, settings.KEEP_HISTORY_DAYS)
    )
    submission.forget_old_keys()
    Session.objects.filter(expire_date__lt=now).delete()
    LoginAttempt.objects.filter(at__lt=now - timedelta(days=1)).delete()
    Sample.objects.filter(at__lt=now - timedelta(days=8)).delete()
    Entry.objects.filter(at__lt=history_from).delete()
    Outage.objects.filter(ended_at__lt=history_from).delete()
    old_attempt = Attempt.objects.filter(pk=OuterRef("attempt"), ended_at__lt=files_from)
    later = Snapshot.objects.filter(node=OuterRef("node"), pk__gt=OuterRef("pk"))
    due: list[QuerySet[Any]] = [
        LogChunk.objects.filter(Exists(old_attempt), made_at__lt=files_from),
        Snapshot.objects.filter(Exists(later), taken_at__lt=history_from),
    ]
    done = [retention.prune(files_from, _BATCH), _prune_jobs(jobs_from), *map(_delete_some, due)]
    return max(done) >= _BATCH


def _delete_some(rows: QuerySet[Any]) -> int:
    ids = list(rows.values_list("pk", flat=True)[:_BATCH])
    rows.filter(pk__in=ids).delete()
    return len(ids)


@transaction.atomic
def _prune_jobs(before: datetime) -> int:
    live = Attempt.objects.filter(job=OuterRef("pk"), ended_at=None)
    needed = Dependency.objects.unfinished().filter(on=OuterRef("pk"))
    old = Job.objects.filter(finished_at__lt=before).order_by("finished_at")
    due = old.filter(~Exists(live), ~Exists(needed))
    if ids := list(due.select_for_update(skip_locked=True).values_list("pk", flat=True)[:_BATCH]):
        usage.keep_totals_of(ids)
        retention.remove_all(FileSet.objects.filter(job__in=ids))
        Job.objects.filter(pk__in=ids).only("pk").delete()
    return len(ids)
