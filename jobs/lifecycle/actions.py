"""What people, and brokerage, do to jobs."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import DurationField, ExpressionWrapper, F, Value
from django.db.models.functions import Least, Now, Power
from django.utils import timezone

from core import changes, journal
from core.journal import Actor
from core.locks import lock
from core.models import Topic
from gpubroker.errors import Conflict
from jobs.lifecycle import store
from jobs.models import Allocation, Job, JobQuerySet
from sites.models import Node, Site

logger = logging.getLogger(__name__)

# From 5 seconds, doubling each time, to a little over 10 minutes.
_PARKED_FOR = Value(timedelta(seconds=5)) * Power(2, Least("times_parked", 7))


@transaction.atomic
def cancel(jobs: JobQuerySet, by: Actor) -> list[int]:
    """Returns the ids of those that were unfinished."""
    ids = lock(jobs.unfinished())
    now, outcome = timezone.now(), f"cancelled by {by}"
    Job.objects.filter(pk__in=ids).update(
        state=Job.State.CANCELLED, finished_at=now, outcome=outcome, parked_until=None
    )
    changes.record(Topic.JOB, ids)
    _record_cancelling_for_others(ids, by)
    with store.of_jobs(ids) as attempts:
        for attempt in attempts:
            attempt.stop("cancelled", now, outcome)
    return ids


def _record_cancelling_for_others(ids: Collection[int], by: Actor) -> None:
    of_others = Job.objects.filter(pk__in=ids).exclude(submitter__username=by.name)
    by_site = defaultdict[int, list[int]](list)
    for site_id, job_id in of_others.order_by("pk").values_list("site", "pk"):
        by_site[site_id].append(job_id)
    for site_id, found in by_site.items():
        noun = "job" if len(found) == 1 else "jobs"
        journal.record(by, f"cancelled {noun} {journal.listed(found, most=500)}", site_id)


def settle(job: Job, state: str, by: Actor) -> None:
    """End an attempt whose gateway fell silent, on the word of someone who looked."""
    with store.of_jobs([job.pk]) as attempts:
        flagged = [(a, each) for a in attempts for each in a.live_allocations if each.flagged_at]
        if not flagged:
            raise Conflict(f"{job} has no attempt whose gateway has fallen silent")
        for attempt, allocation in flagged:
            why = f"settled as {state} by {by}"
            attempt.give_up(allocation, state, timezone.now(), why, counts=True)
        journal.record(by, f"settled {job} as {state}", job.site_id)


@transaction.atomic
def park(causes: Mapping[int, str]) -> None:
    """Set aside waiting jobs on which our own code failed. They are tried again later."""
    logger.error("jobs are parked", extra={"jobs": len(causes), "first": min(causes.items())})
    by_cause = defaultdict[str, list[int]](list)
    for job_id in lock(Job.objects.filter(pk__in=list(causes), state=Job.State.PENDING)):
        by_cause[causes[job_id]].append(job_id)
    for cause, ids in by_cause.items():
        Job.objects.filter(pk__in=ids).update(
            parked_until=Now() + ExpressionWrapper(_PARKED_FOR, DurationField()),
            parked_because=cause,
            times_parked=F("times_parked") + 1,
        )
    changes.record(Topic.JOB, list(causes), wake=False)


def unpark_due() -> None:
    if (due := Job.objects.filter(parked_until__lte=Now())).exists():
        with transaction.atomic():
            ids = lock(due)
            Job.objects.filter(pk__in=ids).update(parked_until=None, parked_because="")
            changes.record(Topic.JOB, ids)


def keep_busy_node(node: Node, **_: Any) -> None:
    if live := Allocation.objects.filter(ended_at=None, node=node).count():
        raise Conflict(
            f"{node} has live attempts ({live}); drain it and wait, or cancel their jobs"
        )


def keep_placement_while_busy(site: Site, **_: Any) -> None:
    """Neither kind of attempt shows in the other kind's books, so GPUs would be given out twice."""
    if live := Allocation.objects.filter(ended_at=None, site=site).count():
        raise Conflict(f"{site} has live attempts ({live}); drain it before changing its placement")
