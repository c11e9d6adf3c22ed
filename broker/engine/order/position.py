"""Which waiting jobs come before this one, among those that want the same hardware."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice
from math import inf
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from broker.engine.filter.gate import open_sites
from broker.engine.order.queue import JobClass, Queue, rank
from broker.engine.state.demand import cpu_milli_of
from broker.engine.state.facts import MICRO, WaitingJob, fair_weight
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Numbers, Rows
from jobs.requirements.requirement import ANY_GPU, GpuNeed


class Ahead(NamedTuple):
    how_many: int
    jobs: Iterator[WaitingJob]


def ahead_of(fleet: Fleet, queue: Queue, job: WaitingJob, rows: Rows) -> Ahead:
    """Exact within the project. Other projects get the turns that fair share would give them."""
    rivals = defaultdict[int, list[JobClass]](list)
    for job_class in _rivals(fleet, queue, job, rows):
        rivals[job_class.first.project_id].append(job_class)

    own = rivals.pop(job.project_id, [])
    before = [job_class.ranks.bisect_left(rank(job)) for job_class in own]
    turns = [(own, sum(before))]
    ledger = fleet.ledger
    taken = sum(n * _weight(job_class.first) for n, job_class in zip(before, own, strict=True))
    share = ledger.share(job.project_id) + taken / ledger.projects[job.project_id].weight
    for project_id, job_classes in rivals.items():
        waiting = sum(len(job_class.ranks) for job_class in job_classes)
        mean = (
            sum(len(job_class.ranks) * _weight(job_class.first) for job_class in job_classes)
            / waiting
        )
        due = (share - ledger.share(project_id)) * ledger.projects[project_id].weight
        wins_ties = min(job_class.first.id for job_class in job_classes) < job.id
        fitting = (due + (1e-6 if wins_ties else -1e-6)) // max(mean, 1e-6) + 1
        turns.append((job_classes, int(min(max(fitting, 0), waiting))))

    ranks = (
        islice(heapq.merge(*(job_class.ranks for job_class in job_classes)), n)
        for job_classes, n in turns
    )
    jobs = (queue.jobs[job_id] for each in ranks for _, job_id in each)
    return Ahead(sum(n for _, n in turns), jobs)


def _rivals(fleet: Fleet, queue: Queue, job: WaitingJob, rows: Rows) -> Iterator[JobClass]:
    """Judged by site, class and node size alone, since there may be thousands of shapes."""
    table = fleet.table
    sites = np.unique(table.site[rows])
    largest = np.zeros(len(fleet.kinds))  # by kind, among the job's places
    np.maximum.at(largest, table.kind[rows], np.where(table.is_batch[rows], inf, table.gpus[rows]))

    @cache
    def room_for(project_id: int) -> Numbers:
        """Another project's job that is out of quota will be passed over."""
        room = largest.copy()
        for quota in fleet.ledger.quotas(project_id) if project_id != job.project_id else ():
            room[quota.covers] = np.minimum(room[quota.covers], (quota.limit - quota.used) / MICRO)
        return room

    @cache
    def is_admitted(project_id: int, only: Any, never: Any, ids: Any) -> bool:
        gated = replace(job.requirement, sites=only, exclude_sites=never, site_ids=ids)
        return bool(open_sites(fleet, project_id, gated)[sites].any())

    def fits(need: GpuNeed, project_id: int) -> bool:
        serving = fleet.kinds.serving(need) if need.spec != ANY_GPU else slice(None)
        return bool(
            np.count_nonzero(room_for(project_id)[serving] >= need.count * (need.fraction or 1))
        )

    for job_class in queue.job_classes:
        other, asks = job_class.first, job_class.first.requirement
        if bool(asks.gpus) != bool(job.requirement.gpus):
            continue
        if other.project_id == job.project_id and rank(other) >= rank(job):
            continue
        if is_admitted(other.project_id, asks.sites, asks.exclude_sites, asks.site_ids) and (
            not asks.gpus or any(fits(need, other.project_id) for need in asks.gpus)
        ):
            yield job_class


def _weight(job: WaitingJob) -> float:
    needs = job.requirement.gpus
    micro_gpus = int(needs[0].count * (needs[0].fraction or 1) * MICRO) if needs else 0
    return fair_weight(micro_gpus, cpu_milli_of(job.requirement))
