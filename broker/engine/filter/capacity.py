"""Is there room now? Waiting can change each of these."""

from collections.abc import Iterable, Iterator

from broker.engine.filter.checks import Check, cpus_text, gpus_text
from broker.engine.state.demand import Demand
from broker.engine.state.facts import MICRO
from broker.engine.state.fleet import Fleet
from broker.engine.state.ledger import Quota
from broker.engine.state.places import Mask, Numbers, Place, Rows
from jobs.requirements.predicate import Mismatch


def node_checks(fleet: Fleet, demand: Demand) -> Iterator[Check]:
    table = fleet.table
    if demand.count:
        yield _gpu_check(fleet, demand)
    if demand.cpu_milli:
        yield Check(
            lambda rows: table.free_cpu_milli[rows] >= demand.cpu_milli,
            lambda place: [
                Mismatch(
                    "cpus_busy",
                    cpus_text(demand.cpu_milli),
                    f"{cpus_text(max(table.free_cpu_milli[place.row], 0))} free",
                )
            ],
        )
    if demand.memory_mib:
        yield Check(
            lambda rows: table.free_memory_mib[rows] >= demand.memory_mib,
            lambda place: [
                Mismatch(
                    "memory_busy",
                    f"{demand.memory_mib} MiB",
                    f"{max(table.free_memory_mib[place.row], 0):.0f} MiB free",
                )
            ],
        )


def cpu_job_check(fleet: Fleet) -> Check:
    def why_not(place: Place) -> Iterator[Mismatch]:
        most = fleet.sites[place.site_id].facts.max_cpu_jobs
        yield Mismatch("max_cpu_jobs", "room for 1 job", f"its cap of {most} is reached")

    return Check(lambda rows: fleet.cpu_job_room[fleet.table.site[rows]] >= 1, why_not)


def site_cap_check(fleet: Fleet, demand: Demand, room: Numbers) -> Check:
    table = fleet.table

    def why_not(place: Place) -> Iterator[Mismatch]:
        site = table.site[place.row]
        wanted = gpus_text(demand.micro_gpus[table.kind[place.row]])
        yield Mismatch("max_gpus", wanted, _left("a cap", fleet.site_cap[site], room[site]))

    return Check(
        lambda rows: room[table.site[rows]] >= demand.micro_gpus[table.kind[rows]], why_not
    )


def quota_checks(fleet: Fleet, demand: Demand, quotas: Iterable[Quota]) -> Iterator[Check]:
    return (_quota_check(fleet, demand, quota) for quota in quotas)


def _quota_check(fleet: Fleet, demand: Demand, quota: Quota) -> Check:
    table, room = fleet.table, quota.limit - quota.used

    def passes(rows: Rows) -> Mask:
        kinds = table.kind[rows]
        return (demand.micro_gpus[kinds] <= room) | ~quota.covers[kinds]

    def why_not(place: Place) -> Iterator[Mismatch]:
        wanted = gpus_text(demand.micro_gpus[table.kind[place.row]])
        name = f"the {quota.model} quota" if quota.model else "the quota"
        yield Mismatch("quota", wanted, _left(name, quota.limit, room))

    return Check(passes, why_not)


def _left(name: str, limit: float, room: float) -> str:
    whole = f"{name} of {gpus_text(limit)}"
    return whole if room == limit else f"{round(max(room, 0) / MICRO, 2):g} left of {whole}"


def _gpu_check(fleet: Fleet, demand: Demand) -> Check:
    table, count = fleet.table, demand.count

    def passes(rows: Rows) -> Mask:
        if not demand.is_share:
            return table.idle_gpus[rows] >= count
        mib = demand.mib[table.kind[rows]]
        if count == 1:
            return table.most_room_mib[rows] >= mib
        enough: Mask = (table.room_mib[:, rows] >= mib).sum(axis=0) >= count
        return enough

    def why_not(place: Place) -> Iterator[Mismatch]:
        load, mib = fleet.load_at(place), demand.mib[table.kind[place.row]]
        if demand.is_share:
            wanted = f"{mib:.0f} MiB free on {gpus_text(count * MICRO)}"
            found = f"at most {table.most_room_mib[place.row]:.0f} MiB on one"
        else:
            wanted = f"{count} idle"
            found = f"{table.idle_gpus[place.row]} of {len(place.gpus)} idle"
        unbooked = [gpu for gpu in place.gpus if place.vram_mib - load.booked_mib[gpu.id] >= mib]
        if len(unbooked) < count:
            yield Mismatch("gpus_busy", wanted, found)
        elif any(gpu.withheld_because for gpu in unbooked):
            yield Mismatch("gpu_vanished", wanted, f"{found}; new GPUs wait for its job to end")
        else:
            outside_mib = max(gpu.outside_mib for gpu in unbooked)
            yield Mismatch("outside_use", wanted, f"{found}; {outside_mib} MiB in outside use")

    return Check(passes, why_not)
