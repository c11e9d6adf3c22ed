"""What the engine is told. Times are seconds since the epoch."""

from math import inf

from msgspec import Struct

from jobs.requirements.requirement import Requirement

# Caps count millionths of a GPU, so that shares add up exactly.
MICRO = 1_000_000
# In fair share, a CPU-only job weighs as much as one GPU for this many thousandths of a CPU.
CPU_MILLI_PER_GPU = 16_000

PlaceId = tuple[int, int | None]  # a site, and a node unless its batch system picks


class SiteFacts(Struct, frozen=True):
    id: int
    name: str
    state: str = "online"
    is_batch: bool = False
    gpu_capable: bool = True
    gpu_only: bool = False
    sharing: bool = True
    has_apptainer: bool = False
    max_gpus: int | None = None
    max_cpu_jobs: int = 100
    is_attended: bool = False  # a gateway or an agent has synced
    ttl_s: int = 600
    lease_s: int = 2400
    project_ids: frozenset[int] = frozenset()  # none means all


class GpuFacts(Struct, frozen=True, gc=False):
    id: int
    device_id: str
    class_id: int
    withheld_because: str = ""  # as `sites.models.GpuStatus` has it
    outside_mib: int = 0

    @property
    def is_usable(self) -> bool:
        """Now, or as soon as a job ends."""
        return self.withheld_because in ("", "suspect")


class NodeFacts(Struct, frozen=True):
    id: int
    site_id: int
    name: str
    gpus: tuple[GpuFacts, ...] = ()
    gpus_known: bool = True
    cpu_milli: int | None = None
    memory_mib: int | None = None
    cpu_arch: str = ""
    runtimes: tuple[str, ...] = ()
    is_failing: bool = False  # the last job sent here could not start
    is_attended: bool = False  # something syncs for it, and so will run its jobs
    is_enrolled: bool = False
    closed_because: str = ""  # as `sites.models.NodeStatus` has it
    closed_detail: str = ""
    silent_since: float | None = None  # the time of its last report, once that is too old


class ProjectFacts(Struct, frozen=True):
    id: int
    name: str
    weight: float = 1
    max_gpus: int | None = None
    model_quotas: dict[str, int] = {}
    trusted_site_ids: frozenset[int] = frozenset()  # none means all


class WaitingJob(Struct, frozen=True, gc=False):
    id: int
    project_id: int
    requirement: Requirement
    priority: int = 0
    walltime_s: int | None = None
    since: float = 0
    went_wrong_at: frozenset[PlaceId] = frozenset()
    could_not_start_at: frozenset[PlaceId] = frozenset()


class Booking(Struct, frozen=True, gc=False):
    """What a live allocation holds."""

    job_id: int
    project_id: int
    site_id: int
    node_id: int | None
    gpu_ids: tuple[int, ...]
    class_ids: tuple[int, ...]  # in a batch system, every class that it may land on
    share_mib: int | None
    micro_gpus: int
    cpu_milli: int
    memory_mib: int
    ends_by: float | None  # by its wall time limit
    rank: int = 0

    @property
    def end(self) -> float:
        return inf if self.ends_by is None else self.ends_by


class Hold(Struct, frozen=True):
    """Room that is kept for a job which has waited too long. With no site, only quota is kept."""

    job_id: int
    project_id: int
    site_id: int | None
    node_id: int | None
    class_ids: tuple[int, ...]
    micro_gpus: int
    cpu_milli: int
    memory_mib: int
    starts_by: float | None
    walltime_s: int | None


def fair_weight(micro_gpus: int, cpu_milli: int) -> float:
    return micro_gpus / MICRO or cpu_milli / CPU_MILLI_PER_GPU
