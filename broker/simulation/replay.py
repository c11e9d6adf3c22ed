"""Two ways to play a trace: fill the fleet until demand meets capacity, or follow its clock."""

import heapq
import random
import time
from collections.abc import Callable, Iterator
from itertools import chain, count
from math import inf
from statistics import fmean

import numpy as np
from msgspec import Struct

from broker.engine import DEFAULT_HOLD_AFTER_S
from broker.engine.plan import Group
from broker.engine.scheduler import Scheduler
from broker.engine.state.facts import ProjectFacts, WaitingJob
from broker.simulation.trace import TraceJob, TraceNode, fill
from gpubroker.errors import InvalidInput

Progress = Callable[[float], object]  # told what further part of the run is done

_PROJECT = ProjectFacts(1, "trace")


class Run(Struct):
    allocation_percent: float
    placed: int
    unplaced: int
    placements_per_s: float
    seed: int | None = None
    wait_median_s: float | None = None
    wait_p95_s: float | None = None
    wait_longest_s: float | None = None


def arrivals(jobs: list[TraceJob], seed: int) -> Iterator[TraceJob]:
    """The trace shuffled, and then drawn from without end."""
    chance, shuffled = random.Random(seed), sorted(jobs, key=lambda job: job.name)
    chance.shuffle(shuffled)
    return chain(shuffled, (chance.choice(jobs) for _ in count()))


def fill_up(
    nodes: list[TraceNode], jobs: list[TraceJob], seed: int, demand_percent: int, progress: Progress
) -> Run:
    """Jobs arrive one at a time and never leave. One that does not fit is dropped.

    The allocation is the mean over the arrivals at which demand rounds to `demand_percent`.
    """
    scheduler, capacity = _scheduler(nodes), sum(node.gpu for node in nodes)
    arrived = allocated = 0.0
    samples, placed, began = [], 0, time.process_time()
    for job_id, job in enumerate(arrivals(jobs, seed), 1):
        arrived += 100 * job.gpus / capacity
        if round(arrived) > demand_percent:
            break
        _submit(scheduler, job_id, job, 0)
        if _groups(scheduler, 0, 1):
            placed, allocated = placed + 1, allocated + 100 * job.gpus / capacity
        scheduler.queue.remove(job_id)
        if round(arrived) == demand_percent:
            samples.append(allocated)
        progress(100 * job.gpus / capacity / (demand_percent + 0.5))
    speed = placed / (time.process_time() - began)
    return Run(fmean(samples or [allocated]), placed, job_id - 1 - placed, speed, seed)


def follow_clock(
    nodes: list[TraceNode], jobs: list[TraceJob], speedup: float, progress: Progress
) -> Run:
    """Jobs arrive `speedup` times as fast as in the trace, wait their turn, run and leave.

    The allocation is the mean from the first arrival to the last.
    """
    if any(job.arrives_at is None or job.runs_for_s is None for job in jobs):
        raise InvalidInput("a timed replay needs each job's creation_time and deletion_time")
    scheduler, began = _scheduler(nodes), time.process_time()
    by_id = dict(enumerate(sorted(jobs, key=lambda job: job.arrives_at or 0), 1))
    arrives_at = {job_id: (job.arrives_at or 0) / speedup for job_id, job in by_id.items()}
    first, last = arrives_at[1], arrives_at[len(by_id)]
    events = [(at, True, job_id) for job_id, at in arrives_at.items()]  # endings sort first
    waits, gpu_seconds = [], 0.0
    while events:
        now, is_arrival, job_id = heapq.heappop(events)
        if is_arrival:
            _submit(scheduler, job_id, by_id[job_id], now)
        else:
            scheduler.forget(job_id)
        progress(0.5 / len(jobs))
        for placed, _ in _place_all(scheduler, now):
            job = by_id[placed.id]
            ends_at = now + (job.runs_for_s or 0)
            heapq.heappush(events, (ends_at, False, placed.id))
            waits.append(now - arrives_at[placed.id])
            gpu_seconds += job.gpus * max(min(ends_at, last) - now, 0)
    offered = sum(node.gpu for node in nodes) * (last - first) or inf
    median, p95, longest = np.percentile(waits or [0], [50, 95, 100]).tolist()
    speed = len(waits) / (time.process_time() - began)
    unplaced = len(jobs) - len(waits)
    return Run(100 * gpu_seconds / offered, len(waits), unplaced, speed, None, median, p95, longest)


def _scheduler(nodes: list[TraceNode]) -> Scheduler:
    scheduler = Scheduler(DEFAULT_HOLD_AFTER_S)
    scheduler.fleet.set_project(_PROJECT)
    fill(scheduler.fleet, nodes)
    return scheduler


def _submit(scheduler: Scheduler, job_id: int, job: TraceJob, now: float) -> None:
    scheduler.workload.observe(job.requirement)
    scheduler.queue.add(WaitingJob(job_id, _PROJECT.id, job.requirement, since=now))


def _groups(scheduler: Scheduler, now: float, limit: int) -> list[Group]:
    plan = scheduler.plan(now, limit)
    for cause in plan.parked.values():
        raise RuntimeError(f"the engine failed, so the figures would be wrong: {cause}")
    return plan.groups


def _place_all(scheduler: Scheduler, now: float) -> Iterator[Group]:
    yield from _groups(scheduler, now, 1000)
    while scheduler.has_work:
        yield from _groups(scheduler, now, 1000)
