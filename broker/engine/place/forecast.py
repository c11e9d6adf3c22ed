"""When there will be room, if every job runs to its wall time limit."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, groupby, islice
from math import inf

import numpy as np

from broker.engine.filter.backfill import closed_places
from broker.engine.state.demand import Demand
from broker.engine.state.facts import Booking, Hold, WaitingJob
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Place, Rows
from jobs.requirements.requirement import GpuNeed

_NODES_LOOKED_AT = 32
_FINEST_UNIT = 0.05  # of a GPU


def openings(
    fleet: Fleet, demand: Demand, places: Sequence[Place], now: float, holds: Sequence[Hold] = ()
) -> Iterator[float]:
    """The times at which one such job after another could start, were nothing else placed."""
    closed_until = {
        place: (hold.starts_by or inf) + (hold.walltime_s or inf)
        for hold in holds
        for place in closed_places(fleet, demand, hold)
    }
    places = [place for place in places if closed_until.get(place, 0) < inf]

    def group(place: Place) -> tuple[int, tuple[int, ...]]:
        return place.site_id, place.class_ids

    streams = []
    for _, members in groupby(sorted(places, key=group), group):
        alike = list(members)
        on_nodes = heapq.merge(
            *(
                _node_openings(fleet, demand, place, max(now, closed_until.get(place, 0)))
                for place in alike
            )
        )
        limits = zip(on_nodes, *_cap_openings(fleet, demand, alike[0], now), strict=False)
        streams.append(map(max, limits))
    return heapq.merge(*streams)


def start_time(
    fleet: Fleet,
    choices: Iterable[tuple[Demand, Rows]],
    ahead: Sequence[WaitingJob],
    holds: Sequence[Hold],
    now: float,
) -> float | None:
    """The jobs ahead take the openings first, and give them back as their limits run out."""
    start = inf
    for demand, rows in choices:
        if not len(rows):
            continue
        vram_mib = fleet.table.vram_mib[rows[0]]
        sizes = [_gpus(job.requirement.gpus[:1], vram_mib) for job in ahead]
        own_size = _gpus([demand.need] if demand.need else [], vram_mib)
        unit = max(min([own_size, *sizes]), _FINEST_UNIT)
        own, *others = (max(round(size / unit), 1) for size in (own_size, *sizes))
        times = openings(fleet, demand, _soonest(fleet, rows), now, holds)
        # One entry for each unit of room. It is sorted, and so a heap.
        free = [time for time in islice(times, sum(others) // own + 2) for _ in range(own)]
        for job, units in zip(ahead, others, strict=True):
            taken = [heapq.heappop(free) for _ in range(min(units, len(free)))]
            for _ in taken:
                heapq.heappush(free, taken[-1] + (job.walltime_s or inf))
        start = min(start, max(heapq.nsmallest(own, free), default=inf))
    return None if start == inf else start


def _gpus(needs: Sequence[GpuNeed], vram_mib: float) -> float:
    """A CPU-only job counts as one."""
    parts = (
        need.count * (need.fraction or (need.share_mib or vram_mib) / vram_mib) for need in needs
    )
    return next(parts, 1)


def _soonest(fleet: Fleet, rows: Rows) -> list[Place]:
    table = fleet.table
    by_first, by_last = np.argsort(table.first_end[rows]), np.argsort(table.last_end[rows])
    chosen = np.union1d(by_first[:_NODES_LOOKED_AT], by_last[:_NODES_LOOKED_AT])
    return [table.places[row] for row in rows[chosen].tolist()]


def _by_end(bookings: Iterable[Booking]) -> list[Booking]:
    return sorted((each for each in bookings if each.end < inf), key=lambda each: each.end)


def _node_openings(fleet: Fleet, demand: Demand, place: Place, now: float) -> Iterator[float]:
    load = fleet.load_at(place).copy()
    imagined_ids = count(-1, -1)
    for ending in [None, *_by_end(load.bookings.values())]:
        if ending:
            load.remove(ending)
        while (devices := demand.devices(place, load)) is not None:
            yield max(now, ending.end if ending else now)
            load.add(demand.booking(next(imagined_ids), place, devices, None))


def _cap_openings(
    fleet: Fleet, demand: Demand, place: Place, now: float
) -> Iterator[Iterator[float]]:
    site, kind = fleet.table.site[place.row], fleet.table.kind[place.row]
    at_site = fleet.ledger.by_site[place.site_id].bookings.values()
    if not demand.count:
        if place.node is None:
            returns = ((each.end, 1) for each in _by_end(at_site) if not each.micro_gpus)
            yield _refills(fleet.cpu_job_room[site], 1, returns, now)
        return
    each_takes = demand.micro_gpus[kind]
    if fleet.site_room[site] < inf:
        returns = ((each.end, each.micro_gpus) for each in _by_end(at_site))
        yield _refills(fleet.site_room[site], each_takes, returns, now)
    for quota in fleet.ledger.quotas(demand.project_id):
        if quota.covers[kind]:
            own = _by_end(fleet.ledger.by_project[demand.project_id].bookings.values())
            counted = [b for b in own if quota.covers[fleet.kinds.index(b.class_ids)]]
            returns = ((each.end, each.micro_gpus) for each in counted)
            yield _refills(quota.limit - quota.used, each_takes, returns, now)


def _refills(
    room: float, each_takes: float, returns: Iterator[tuple[float, int]], now: float
) -> Iterator[float]:
    for time, amount in chain([(now, 0)], returns):
        room += amount
        while room >= each_takes:
            room -= each_takes
            yield max(now, time)
