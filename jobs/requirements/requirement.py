"""What a job needs, whichever way it was spelt. Brokerage reads nothing else."""

from functools import lru_cache

import msgspec
from msgspec import Struct

from jobs.requirements.bounds import Bound


class GpuSpec(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """Constraints that must all hold on one GPU."""

    vendor: str | None = None
    models: tuple[tuple[str, ...], ...] = ()  # a GPU must be one model from every group
    exclude_models: tuple[str, ...] = ()
    microarchitectures: tuple[str, ...] = ()
    exclude_microarchitectures: tuple[str, ...] = ()
    vram: tuple[Bound, ...] = ()
    compute_capability: tuple[Bound, ...] = ()
    cuda: tuple[Bound, ...] = ()
    driver: tuple[Bound, ...] = ()


ANY_GPU = GpuSpec()


class GpuNeed(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """`count` GPUs of one class on one node: whole, or the same share of each."""

    count: int
    spec: GpuSpec = ANY_GPU
    share_mib: int | None = None
    fraction: float | None = None
    allow_mig: bool = False

    @property
    def is_share(self) -> bool:
        return self.share_mib is not None or self.fraction is not None


class Requirement(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    gpus: tuple[GpuNeed, ...] = ()  # alternatives, best first; none for a CPU-only job
    cpu_milli: int | None = None
    memory_mib: int | None = None
    cpu_archs: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()  # container runtimes, of which any will do
    sites: tuple[str, ...] = ()
    exclude_sites: tuple[str, ...] = ()
    # What those names meant at submission, so that renaming a site changes nothing.
    site_ids: tuple[tuple[str, int], ...] = ()
    # Not checked here: these are passed on to the site.
    sw_platform: str | None = None
    base_platform: str | None = None


def to_stored(requirement: Requirement) -> str:
    """Equal requirements give equal text, so a backlog is decoded once per shape."""
    return msgspec.json.encode(requirement).decode()


@lru_cache(maxsize=16_384)
def from_stored(text: str) -> Requirement:
    return msgspec.json.decode(text, type=Requirement)
