"""The workload profile: what recent jobs asked for, and so what leftover capacity would cost."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Numbers
from gpubroker.hardware.report import MOST_GPUS_PER_NODE
from jobs.requirements.requirement import GpuNeed, Requirement

WINDOW = 5000
STEPS = 1000  # into which a GPU's memory is divided

_KNOTS = 16
_PRICED_NEEDS = 256
_HIGHEST_PRICE = 3.0
# A request for a rare or large card may not have come yet. This part of demand is supposed to be
# such requests, spread over the kinds by their memory.
_UNSEEN_DEMAND = 0.1


@dataclass(frozen=True)
class Curve:
    """The part of a node's free GPUs that go unused, by the CPU or memory left for each."""

    left_per_gpu: Numbers
    starved: Numbers

    def __call__(self, left_per_gpu: Numbers) -> Numbers:
        return np.interp(left_per_gpu, self.left_per_gpu, self.starved)


@dataclass(frozen=True)
class FragmentationCost:
    """Each is in GPUs that a request drawn from the profile could not use."""

    starved_of_cpu: Curve
    starved_of_memory: Curve
    too_few: Numbers  # by a node's number of idle GPUs
    too_small: Numbers  # by a GPU's free steps
    price: Numbers  # by kind, for each GPU taken


class WorkloadProfile:
    def __init__(self) -> None:
        self._recent: deque[Requirement] = deque()
        self._counts: Counter[Requirement] = Counter()
        self._costs: FragmentationCost | None = None
        self._events_since = 0

    def observe(self, requirement: Requirement) -> None:
        if not requirement.gpus:
            return
        self._recent.append(requirement)
        self._counts[requirement] += 1
        self._events_since += 1
        if len(self._recent) > WINDOW:
            oldest = self._recent.popleft()
            self._counts[oldest] -= 1
            if not self._counts[oldest]:
                del self._counts[oldest]

    def costs(self, fleet: Fleet) -> FragmentationCost:
        """Worked out afresh every so often, since both the workload and the free capacity drift."""
        self._events_since += 1
        due = self._events_since > min(len(self._recent) // 3, max(200, len(self._counts)))
        if self._costs is None or due or len(self._costs.price) < len(fleet.kinds):
            self._costs, self._events_since = self._learn(fleet), 0
        return self._costs

    def _learn(self, fleet: Fleet) -> FragmentationCost:
        table = fleet.table
        offered = np.flatnonzero(table.is_node & ~table.is_silent)
        kinds, size = table.kind[offered], len(fleet.kinds)
        free = np.bincount(kinds, table.free_gpus[offered], size).astype(float)
        installed = np.bincount(kinds, table.gpus_in_service[offered], size).astype(float)
        usual_vram_mib = float(installed @ fleet.kinds.vram_mib / max(installed.sum(), 1))

        rows, demand = [], defaultdict[GpuNeed, float](float)
        for requirement, jobs in self._counts.items():
            need = requirement.gpus[0]
            part = need.fraction or min((need.share_mib or np.inf) / max(usual_vram_mib, 1), 1)
            rows.append(
                (jobs, need.count, part, requirement.cpu_milli or 0, requirement.memory_mib or 0)
            )
            demand[need] += jobs * need.count * part
        jobs, count, part, cpu_milli, memory_mib = np.array(rows, float).reshape(-1, 5).T
        gpus = count * part
        by_job = jobs / max(jobs.sum(), 1)
        return FragmentationCost(
            starved_of_cpu=_curve(cpu_milli / gpus, by_job),
            starved_of_memory=_curve(memory_mib / gpus, by_job),
            too_few=_unusable(count, by_job, MOST_GPUS_PER_NODE),
            too_small=_unusable(np.ceil(part * STEPS - 1e-6), by_job, STEPS) / STEPS,
            price=_prices(fleet, demand, free, installed),
        )


def _curve(per_gpu: Numbers, chance: Numbers) -> Curve:
    """A request that needs `r` for each GPU can feed only `left / r` of them."""
    per_gpu, chance = per_gpu[per_gpu > 0], chance[per_gpu > 0]
    ordered = np.sort(per_gpu)
    knots = np.unique(np.concatenate([[0], ordered[:: len(ordered) // _KNOTS + 1], ordered[-1:]]))
    return Curve(knots, np.maximum(1 - knots[:, None] / per_gpu, 0) @ chance)


def _unusable(wanted: Numbers, chance: Numbers, most: int) -> Numbers:
    """By amount left: that amount, times the chance that a request needs more."""
    at_most = np.cumsum(np.bincount(wanted.astype(int), chance, most + 1))
    unusable: Numbers = np.arange(most + 1) * (at_most[-1] - at_most)
    return unusable


def _prices(
    fleet: Fleet, demand: Mapping[GpuNeed, float], free: Numbers, installed: Numbers
) -> Numbers:
    """Requests that only some kinds can serve press on those kinds' free GPUs.

    A pressure of 1 means that those requests alone would fill the kind as fast as all requests
    fill the fleet.
    """
    exists = installed > 0
    vram_mib = fleet.kinds.vram_mib * exists
    total = max(sum(demand.values()), 1)
    wanted = _UNSEEN_DEMAND * total * vram_mib / max(vram_mib.sum(), 1)
    pressure: Numbers = wanted / np.maximum(free, 1)
    for need, gpus in heapq.nlargest(_PRICED_NEEDS, demand.items(), key=itemgetter(1)):
        serving = fleet.kinds.serving(need)
        if not serving[exists].all():
            pressure += serving * (gpus / max(float(free @ serving), 1))
    pressure *= free.sum() / total
    return np.minimum(pressure, _HIGHEST_PRICE)
