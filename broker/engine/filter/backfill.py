"""A hold keeps out smaller jobs that could delay it. Equals take turns by fair share."""

from collections.abc import Callable, Iterable, Sequence
from math import inf

import numpy as np

from broker.engine.filter import capacity
from broker.engine.filter.checks import Check, all_but
from broker.engine.state.demand import Demand
from broker.engine.state.facts import Hold, WaitingJob
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Mask, Place, Rows
from jobs.requirements.predicate import Mismatch


def standing_against(holds: Iterable[Hold], job: WaitingJob, now: float) -> list[Hold]:
    """Not those that the job would be gone before."""
    ends_by = now + job.walltime_s if job.walltime_s else inf
    return [
        h for h in holds if h.job_id != job.id and (h.starts_by is None or ends_by > h.starts_by)
    ]


def closed_places(fleet: Fleet, demand: Demand, hold: Hold) -> list[Place]:
    places = fleet.places_on.get(hold.node_id or 0, ())
    return [place for place in places if _would_delay(fleet, demand, place, hold)]


def hold_checks(fleet: Fleet, demand: Demand, holds: Sequence[Hold], rows: Rows) -> list[Check]:
    in_play = np.zeros(len(fleet.table.site), bool)
    in_play[rows] = True
    near = (
        h for h in holds if any(in_play[p.row] for p in fleet.places_on.get(h.node_id or 0, ()))
    )
    closed = [place for hold in near for place in closed_places(fleet, demand, hold)]
    tests = [all_but(fleet.table, closed)] if closed else []
    for hold in holds if demand.count else ():
        site = fleet.sites.get(hold.site_id or 0)
        if site and site.gpu_cap < inf:
            room = fleet.site_room.copy()
            room[site.index] -= hold.micro_gpus
            tests.append(
                _for_smaller(fleet, demand, hold, capacity.site_cap_check(fleet, demand, room))
            )
        if hold.project_id == demand.project_id and fleet.ledger.has_quota(hold.project_id):
            quotas = capacity.quota_checks(
                fleet, demand, fleet.ledger.quotas(hold.project_id, [hold])
            )
            tests += [_for_smaller(fleet, demand, hold, check) for check in quotas]
    return [Check(passes, lambda place: [Mismatch("held", "", "")]) for passes in tests]


def _for_smaller(fleet: Fleet, demand: Demand, hold: Hold, check: Check) -> Callable[[Rows], Mask]:
    is_as_large = demand.micro_gpus >= hold.micro_gpus
    return lambda rows: is_as_large[fleet.table.kind[rows]] | check.passes(rows)


def _would_delay(fleet: Fleet, demand: Demand, place: Place, hold: Hold) -> bool:
    assert place.node
    [held, *_] = [p for p in fleet.places_on[place.node.id] if p.class_ids == hold.class_ids] or [
        place
    ]
    if demand.size_at(place) >= held.size_of(hold.micro_gpus, hold.cpu_milli, hold.memory_mib):
        return False
    if not hold.micro_gpus:
        return bool(
            (demand.cpu_milli and hold.cpu_milli) or (demand.memory_mib and hold.memory_mib)
        )
    if demand.count and place.class_ids == hold.class_ids:
        return True
    # It wants none of the held GPUs, so it may have the CPUs and memory that they do not need.
    others = [b for b in fleet.load_at(place).bookings.values() if b.class_ids != hold.class_ids]
    cpu_milli = hold.cpu_milli + demand.cpu_milli + sum(each.cpu_milli for each in others)
    memory_mib = hold.memory_mib + demand.memory_mib + sum(each.memory_mib for each in others)
    return cpu_milli > (place.node.cpu_milli or inf) or memory_mib > (place.node.memory_mib or inf)
