"""Explanations are computed on request, against the fleet as it stands."""

from msgspec import convert

from broker.brokerage import queries
from broker.brokerage.cache import Cache, borrowed
from broker.engine.explain.explanation import explain
from broker.engine.state.facts import WaitingJob
from core.callers import Caller
from gpubroker.protocol.explanations import Destination, Explanation
from jobs.models import Job
from jobs.records import read_jobs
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
    if job.parked_until:
        summary = (
            f"parked, because the broker failed on it: {job.parked_because}. "
            f"It will be tried again at {job.parked_until:%H:%M:%S} UTC"
        )
        return Explanation("busy", summary, [], waiting_for="broker")
    if job.is_blocked and not job.finished_at:
        return Explanation("busy", _awaited_by(job), [], waiting_for="dependency")
    [row] = queries.jobs([job.pk])
    with borrowed() as cache:
        cache.refresh()
        [stored], fleet = read_jobs([job.pk]), cache.scheduler.fleet
        waits, bookings = stored.state == "pending", fleet.release(job.pk, hint=False)
        explanation = _explain(cache, row.as_waiting(), caller, waits=waits)
        fleet.book(bookings)
    if not waits:
        where = f" at {attempt.place}" if (attempt := stored.attempt) else ""
        explanation.job_state = stored.state
        explanation.summary = f"{stored.state}{where}; as things stand, {explanation.summary}"
        if attempt:
            explanation.destination = convert(attempt, Destination, from_attributes=True)
    return explanation


def _awaited_by(job: Job) -> str:
    awaited = job.dependencies.filter(is_awaited=True).order_by("on").values_list("on", flat=True)
    states = [
        f"job {other.id}, which "
        + ("has yet to send them all" if other.finished_at else f"is {other.state}")
        for other in read_jobs(list(awaited))
    ]
    return f"it needs the outputs of {'; and of '.join(states) or 'another job'}"


def _explain(cache: Cache, job: WaitingJob, caller: Caller, *, waits: bool = True) -> Explanation:
    cache.load_projects({job.project_id} - cache.scheduler.fleet.ledger.projects.keys())
    site_ids = None if caller.sees_every_site else caller.own_site_ids
    return explain(cache.scheduler, job, cache.log.now, site_ids, waits=waits)
