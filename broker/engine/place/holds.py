"""Keeps room for jobs that smaller ones would otherwise overtake for ever.

Room is held only while smaller jobs have it. Once a node is free of them, fair share alone decides
who gets it, so a run of large jobs cannot starve the small ones in turn.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from math import inf

import numpy as np
from msgspec.structs import replace

from broker.engine.filter.checks import narrow
from broker.engine.filter.search import Search, searches_for
from broker.engine.order.queue import Queue
from broker.engine.place.forecast import openings
from broker.engine.state.demand import Demand
from broker.engine.state.facts import MICRO, Hold, WaitingJob
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Load, Place, Rows

_MOST_HOLDS = 32
_PLACES_PER_HOLD = 4  # of one kind, so that small jobs keep flowing elsewhere
_PLACES_LOOKED_AT = 8
_SHAPES_LOOKED_AT = 64


def review(
    fleet: Fleet,
    queue: Queue,
    current: Mapping[int, Hold],
    overdue_since: float,
    on_fault: Callable[[WaitingJob, Exception], None],
) -> dict[int, Hold]:
    """The holds that should stand now, by job."""
    granted, shapes_left = _Granted(fleet), _SHAPES_LOOKED_AT
    for job in _claimants(queue, current, overdue_since):
        try:
            if any(len(search.rows) for search in searches_for(fleet, job)):
                shapes_left -= 1
                granted.consider(job, current.get(job.id))
        except Exception as error:
            on_fault(job, error)
        if not shapes_left:
            break
    return granted.holds


def _claimants(
    queue: Queue, current: Mapping[int, Hold], overdue_since: float
) -> Iterator[WaitingJob]:
    """One job of each shape: those that hold room already, then each project's in turn."""
    holders = [queue.jobs[job_id] for job_id in current if job_id in queue.jobs]
    overdue = [
        job_class.first for job_class in queue.asleep if job_class.first.since <= overdue_since
    ]
    turns = Counter[int]()

    def turn(job: WaitingJob) -> int:
        turns[job.project_id] += 1
        return turns[job.project_id]

    overdue.sort(key=lambda job: (all(need.count == 1 for need in job.requirement.gpus), job.id))
    seen = set()
    for job in [*holders, *sorted(overdue, key=turn)]:
        if (shape := (job.project_id, job.requirement)) not in seen:
            seen.add(shape)
            yield job


class _Granted:
    def __init__(self, fleet: Fleet) -> None:
        self.holds: dict[int, Hold] = {}
        self._fleet, table = fleet, fleet.table
        self._is_open = table.is_batch | (table.is_node & ~table.is_silent)
        places = np.bincount(table.kind[self._is_open], minlength=len(fleet.kinds))
        self._ration = np.maximum(places // _PLACES_PER_HOLD, 1)
        self._places_left = _MOST_HOLDS
        self._holding_quota: set[int] = set()

    def consider(self, job: WaitingJob, current: Hold | None) -> None:
        short_of_quota = []
        for search in searches_for(self._fleet, job):
            rows = np.concatenate(search.allowed(job))
            within_quota = narrow(rows, search.quota_checks())
            if not len(within_quota):
                short_of_quota += [(search.demand, rows)] if len(rows) else []
            elif self._places_left and self._hold_a_place(job, search, within_quota, current):
                return
        for demand, rows in short_of_quota:
            self._hold_quota(job, demand, self._fleet.table.places[rows[0]])

    def _hold_quota(self, job: WaitingJob, demand: Demand, place: Place) -> None:
        """This idles no hardware, so each project may have one."""
        hold = self._hold(job, demand, place)
        smallest = self._fleet.ledger.by_project[job.project_id].smallest_micro_gpus
        if job.project_id not in self._holding_quota and smallest < hold.micro_gpus:
            self._holding_quota.add(job.project_id)
            self.holds[job.id] = replace(hold, site_id=None, node_id=None)

    def _hold_a_place(
        self, job: WaitingJob, search: Search, rows: Rows, current: Hold | None
    ) -> bool:
        fleet, table, demand = self._fleet, self._fleet.table, search.demand
        rows = rows[self._is_open[rows] & (self._ration[table.kind[rows]] > 0)]
        missing = demand.micro_gpus[table.kind[rows]] / MICRO - table.free_gpus[rows]
        emptiest = [
            table.places[row] for row in rows[np.argsort(missing)[:_PLACES_LOOKED_AT]].tolist()
        ]
        kept = [
            place
            for place in (
                fleet.places_at((current.site_id, current.node_id))
                if current and current.site_id
                else ()
            )
            if (rows == place.row).any()
        ]
        holds = [
            (self._hold(job, demand, place), place)
            for place in dict.fromkeys(kept + emptiest)
            if self._is_worth_holding(
                demand, place, is_kept=place in kept or bool(current and not current.site_id)
            )
        ]
        if not holds:
            return False
        hold, place = min(
            holds, key=lambda each: inf if each[0].starts_by is None else each[0].starts_by
        )
        self.holds[job.id] = hold
        self._places_left -= 1
        self._ration[table.kind[place.row]] -= 1
        self._is_open[[each.row for each in fleet.places_at((place.site_id, place.node_id))]] = (
            False
        )
        return True

    def _is_worth_holding(self, demand: Demand, place: Place, *, is_kept: bool) -> bool:
        fleet, load = self._fleet, self._fleet.load_at(place)
        if demand.devices(place, Load()) is None:
            return False  # what is in the way is not ours, and will not drain
        if is_kept and next(openings(fleet, demand, [place], 0), inf) == 0:
            return True  # it has drained, and the job is about to start
        size = demand.size_at(place)
        if demand.devices(place, load) is None:
            has_gpus = demand.devices(place, Load(booked_mib=load.booked_mib)) is not None
            in_the_way = [b for b in load.bookings.values() if b.gpu_ids or has_gpus]
            return any(
                place.size_of(b.micro_gpus, b.cpu_milli, b.memory_mib) < size for b in in_the_way
            )
        smallest = fleet.ledger.by_site[place.site_id].smallest_micro_gpus
        return bool(smallest < demand.micro_gpus[fleet.table.kind[place.row]])

    def _hold(self, job: WaitingJob, demand: Demand, place: Place) -> Hold:
        starts_by = next(openings(self._fleet, demand, [place], 0), None)
        return Hold(
            job_id=job.id,
            project_id=job.project_id,
            site_id=place.site_id,
            node_id=place.node_id,
            class_ids=place.class_ids if demand.count else (),
            micro_gpus=int(demand.micro_gpus[self._fleet.table.kind[place.row]]),
            cpu_milli=demand.cpu_milli,
            memory_mib=demand.memory_mib,
            starts_by=starts_by,
            walltime_s=job.walltime_s,
        )
