"""What one alternative of a job would take from a place."""

import numpy as np

from broker.engine.state.facts import MICRO, Booking, GpuFacts
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Load, Numbers, Place
from jobs.requirements.requirement import GpuNeed, Requirement

# A CPU-only job that took nothing could be placed without end.
_CPU_JOB_MILLI = 1000


def cpu_milli_of(requirement: Requirement) -> int:
    return requirement.cpu_milli or (0 if requirement.gpus else _CPU_JOB_MILLI)


class Demand:
    def __init__(
        self, fleet: Fleet, project_id: int, requirement: Requirement, need: GpuNeed | None
    ) -> None:
        self.project_id = project_id
        self.requirement = requirement
        self.need = need
        self.count = need.count if need else 0
        self.is_share = bool(need and need.is_share)
        self.cpu_milli = cpu_milli_of(requirement)
        self.memory_mib = requirement.memory_mib or 0
        self._kinds = fleet.kinds

        # By kind: the MiB that it takes of each GPU, and what that counts as in caps.
        vram_mib = fleet.kinds.vram_mib
        self.mib: Numbers = vram_mib
        if need and need.share_mib:
            self.mib = np.full(len(vram_mib), float(need.share_mib))
        elif need and need.fraction:
            self.mib = np.maximum(np.floor(need.fraction * vram_mib + 1e-6), 1)
        self.micro_gpus: Numbers = self.count * np.floor(self.mib * MICRO / vram_mib)
        if self.is_share:
            self.micro_gpus = np.maximum(self.micro_gpus, 1)

    def devices(self, place: Place, load: Load) -> list[GpuFacts] | None:
        """The GPUs that it would get, fullest first. None if the node has no room."""
        if (node := place.node) is None:
            return []
        if _exceeds(self.cpu_milli, load.cpu_milli, node.cpu_milli):
            return None
        if _exceeds(self.memory_mib, load.memory_mib, node.memory_mib):
            return None
        mib = self.mib[self._kinds.index(place.class_ids)].item()
        roomy = sorted([(room, i) for i, room in enumerate(place.rooms(load)) if room >= mib])
        if len(roomy) < self.count:
            return None
        return [place.gpus[i] for _, i in roomy[: self.count]]

    def booking(
        self, job_id: int, place: Place, devices: list[GpuFacts], ends_by: float | None
    ) -> Booking:
        kind = self._kinds.index(place.class_ids)
        return Booking(
            job_id=job_id,
            project_id=self.project_id,
            site_id=place.site_id,
            node_id=place.node_id,
            gpu_ids=tuple([gpu.id for gpu in devices]),
            class_ids=place.class_ids if self.count else (),
            share_mib=int(self.mib[kind]) if self.is_share else None,
            micro_gpus=int(self.micro_gpus[kind]),
            cpu_milli=self.cpu_milli,
            memory_mib=self.memory_mib,
            ends_by=ends_by,
        )

    def size_at(self, place: Place) -> float:
        micro_gpus = self.micro_gpus[self._kinds.index(place.class_ids)]
        return place.size_of(micro_gpus, self.cpu_milli, self.memory_mib)


def _exceeds(wanted: int, used: int, total: int | None) -> bool:
    return bool(wanted) and total is not None and used + wanted > total
