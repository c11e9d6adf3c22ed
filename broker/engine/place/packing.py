"""Chooses among the places with room: the one that leaves the least capacity unusable.

Costs are in GPUs. The first three terms follow fragmentation gradient descent (Weng et al.,
USENIX ATC '23); the price keeps scarce models for the requests that can use nothing else.
"""

import numpy as np

from broker.engine.place.workload import STEPS, FragmentationCost
from broker.engine.state.demand import Demand
from broker.engine.state.facts import MICRO
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Numbers, Rows, Table

_BREAKING_UP = 1.5
_PRICE = 4.0
_TIGHT_FIT = 0.05  # settles ties in favour of fuller nodes and GPUs


def best_node(table: Table, demand: Demand, rows: Rows, costs: FragmentationCost) -> int:
    if len(rows) == 1:
        return int(rows[0])
    kinds = table.kind[rows]
    gpus = demand.micro_gpus[kinds] / MICRO
    free = table.free_gpus_on_node[rows]
    cost = _TIGHT_FIT / 8 * free + _PRICE * costs.price[kinds] * gpus

    # Each node before the job and after it, in one go: numpy's calls cost more than its sums here.
    cpu_milli, memory_mib = table.free_cpu_milli[rows], table.free_memory_mib[rows]
    starved = _starved(
        costs,
        np.concatenate((free, free - gpus)),
        np.concatenate((cpu_milli, cpu_milli - demand.cpu_milli)),
        np.concatenate((memory_mib, memory_mib - demand.memory_mib)),
    )
    cost += starved[len(rows) :] - starved[: len(rows)]

    idle = table.idle_gpus[rows]
    idle_after = idle - demand.count
    if demand.is_share:
        mib, vram_mib = demand.mib[kinds], table.vram_mib[rows]
        rooms = table.room_mib.take(rows, axis=1)
        room = np.where(rooms >= mib, rooms, np.inf).min(axis=0)
        before, after = (room * STEPS / vram_mib), ((room - mib) * STEPS / vram_mib)
        slivers = (
            costs.too_small[np.rint(after).astype(int)]
            - costs.too_small[np.rint(before).astype(int)]
        )
        cost += demand.count * slivers + _TIGHT_FIT / STEPS * after
        idle_after = np.where(room == vram_mib, idle_after, idle)
    cost += _BREAKING_UP * (costs.too_few[idle_after] - costs.too_few[idle])
    return int(rows[cost.argmin()])


def best_batch_site(fleet: Fleet, demand: Demand, rows: Rows) -> int:
    """The shortest queue for its size."""

    def queue_length(row: int) -> float:
        site = fleet.sites[fleet.table.places[row].site_id]
        balance = fleet.ledger.by_site[site.facts.id]
        if not demand.count:
            return (balance.cpu_jobs + 1) / site.facts.max_cpu_jobs
        gpus = sum(site.summary.values()) or site.gpu_cap
        return (balance.micro_gpus / MICRO + demand.count) / gpus

    best: int = min(rows.tolist(), key=queue_length)
    return best


def _starved(
    costs: FragmentationCost, gpus: Numbers, cpu_milli: Numbers, memory_mib: Numbers
) -> Numbers:
    """How many of these free GPUs lack the CPU or memory to be used."""
    gpus = np.maximum(gpus, 1e-9)
    of_cpu, of_memory = (
        costs.starved_of_cpu(cpu_milli / gpus),
        costs.starved_of_memory(memory_mib / gpus),
    )
    return gpus * np.maximum(of_cpu, of_memory)
