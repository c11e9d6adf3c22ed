"""Explanations are computed on request, against the fleet as it stands."""

from broker.brokerage import queries
from broker.brokerage.cache import Cache, borrowed
from broker.engine.explain.explanation import Destination, Explanation, explain
from broker.engine.state.facts import WaitingJob
from core.callers import Caller
from jobs.models import Attempt, Job
from jobs.submission import NewJob

_NEWEST = 2**63  # a job that is not stored would join the back of the queue


def explain_request(job: NewJob, caller: Caller) -> Explanation:
    request = job.request
    with borrowed() as cache:
        cache.refresh()
        waiting = WaitingJob(
            _NEWEST,
            job.project_id,
            job.requirement,
            request.priority,
            request.walltime_s,
            cache.log.now,
        )
        return _explain(cache, waiting, caller)


def explain_job(job: Job, caller: Caller) -> Explanation:
    """A job that no longer waits is explained as if it did, with its own GPUs free again."""
    [row] = queries.jobs([job.pk])
    with borrowed() as cache:
        cache.refresh()
        fleet = cache.scheduler.fleet
        booking = fleet.release(job.pk, hint=False)
        explanation = _explain(cache, row.as_waiting(), caller)
        if booking:
            fleet.book(booking)
    job.refresh_from_db()
    if job.state != Job.State.PENDING:
        _say_what_happened(explanation, job, job.attempt)
    return explanation


def _explain(cache: Cache, job: WaitingJob, caller: Caller) -> Explanation:
    cache.load_projects({job.project_id} - cache.scheduler.fleet.ledger.projects.keys())
    site_ids = None if caller.sees_every_site else caller.own_site_ids
    return explain(cache.scheduler, job, cache.log.now, site_ids)


def _say_what_happened(explanation: Explanation, job: Job, attempt: Attempt | None) -> None:
    where = f" at {attempt.place}" if attempt else ""
    sites = explanation.summary.partition("; position ")[0]
    explanation.summary = f"{job.state}{where}; as things stand, {sites}"
    if attempt:
        explanation.destination = Destination(
            attempt.site.name, attempt.node_name or None, attempt.device_ids, attempt.alternative
        )
    explanation.waiting_for = explanation.position = None
    explanation.estimated_wait_s = explanation.estimated_start = None
