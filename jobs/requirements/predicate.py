"""The one test of a requirement against a class of GPU."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from gpubroker.hardware.architectures import cuda_floor, cuda_that_dropped
from gpubroker.hardware.classes import GpuClass
from gpubroker.hardware.names import read_name
from gpubroker.hardware.versions import parse_version
from jobs.requirements.bounds import Bound, shown
from jobs.requirements.model_names import is_model
from jobs.requirements.requirement import GpuNeed, GpuSpec


class Mismatch(NamedTuple):
    code: str
    wanted: str
    found: str
    nuance: Literal["", "unknown", "too_little"] = ""
    since: float | None = None  # the time of a silent node's last report

    @classmethod
    def of(cls, code: str, wanted: str, found: str | None, remark: str = "") -> Mismatch:
        """For a value that may not have been reported."""
        return (
            cls(code, wanted, found) if found else cls(code, wanted, "unknown" + remark, "unknown")
        )


def mismatches(need: GpuNeed, gpu: GpuClass) -> Iterator[Mismatch]:
    """Every reason why this class cannot serve the need. An unknown value fails its constraint."""
    spec = need.spec
    if spec.vendor and spec.vendor != gpu.vendor:
        yield Mismatch.of("vendor", spec.vendor, gpu.vendor)
    yield from _model(spec, gpu)
    yield from _vram(need, gpu)
    yield from _microarchitecture(spec, gpu)
    yield from _version("compute_capability", spec.compute_capability, gpu.compute_capability)
    yield from _cuda(spec.cuda, gpu)
    yield from _version("driver", spec.driver, gpu.driver)
    yield from _slice(need, gpu)


def _model(spec: GpuSpec, gpu: GpuClass) -> Iterator[Mismatch]:
    named = f" (named only {gpu.model})" if gpu.model else ""
    for group in spec.models:
        answers = {is_model(name, gpu) for name in group}
        if True not in answers:
            found = None if None in answers else gpu.model
            yield Mismatch.of("model", " or ".join(group), found, named)
    for name in spec.exclude_models:
        if (answer := is_model(name, gpu)) is not False:
            yield Mismatch.of("model", f"not {name}", gpu.model if answer else None, named)


def _vram(need: GpuNeed, gpu: GpuClass) -> Iterator[Mismatch]:
    bounds = need.spec.vram
    if not (bounds or need.is_share):
        return
    share = f"a share of {need.share_mib} MiB" if need.share_mib else "a known size, to share"
    if gpu.vram_mib is None or gpu.sold_gb is None:
        yield Mismatch.of("vram", shown(bounds) or share, None)
        return
    found = f"{gpu.sold_gb}GB ({gpu.vram_mib} MiB)"
    if not all(b.admits((gpu.sold_gb if b.unit == "GB" else gpu.vram_mib,)) for b in bounds):
        is_a_minimum = all(bound.operator in (">", ">=") for bound in bounds)
        yield Mismatch("vram", shown(bounds), found, "too_little" if is_a_minimum else "")
    elif (need.share_mib or 0) > gpu.vram_mib:
        yield Mismatch("vram", share, found, "too_little")


def _microarchitecture(spec: GpuSpec, gpu: GpuClass) -> Iterator[Mismatch]:
    found = gpu.microarchitecture
    if spec.microarchitectures and found not in spec.microarchitectures:
        yield Mismatch.of("microarchitecture", " or ".join(spec.microarchitectures), found)
    elif (excluded := spec.exclude_microarchitectures) and found in (*excluded, None):
        yield Mismatch.of("microarchitecture", "not " + " or ".join(excluded), found)


def _version(code: str, bounds: Sequence[Bound], found: str | None) -> Iterator[Mismatch]:
    if not all(found and bound.admits(parse_version(found)) for bound in bounds):
        yield Mismatch.of(code, shown(bounds), found)


def _cuda(bounds: Sequence[Bound], gpu: GpuClass) -> Iterator[Mismatch]:
    if not bounds:
        return
    dropped = cuda_that_dropped(gpu.microarchitecture)
    if dropped and any((bound.floor or ()) >= (dropped,) for bound in bounds):
        found = f"{gpu.cuda or 'none'}; CUDA {dropped} dropped {gpu.microarchitecture}"
        yield Mismatch("cuda", shown(bounds), found)
    elif not gpu.cuda and gpu.vendor == "NVIDIA" and (floor := cuda_floor(gpu.driver or "0")):
        if not all(b.operator in (">=", ">") and b.admits(parse_version(floor)) for b in bounds):
            remark = f" (driver {gpu.driver} has at least {floor})"
            yield Mismatch.of("cuda", shown(bounds), None, remark)
    else:
        yield from _version("cuda", bounds, gpu.cuda)


def _slice(need: GpuNeed, gpu: GpuClass) -> Iterator[Mismatch]:
    """Asking for a card must not yield a small part of one."""
    if not (gpu.mig or gpu.is_virtual):
        return
    names = [read_name(name) for group in need.spec.models for name in group]
    takes_a_slice = (
        need.allow_mig
        or need.share_mib
        or need.spec.vram
        or any(name.is_mig or name.is_vgpu for name in names)
    )
    if gpu.mig and need.count > 1:
        yield Mismatch("mig", f"{need.count} whole GPUs", "MIG instances")
    elif gpu.mig and not takes_a_slice:
        yield Mismatch("mig", "a whole GPU (state vram or allow_mig for less)", "MIG instances")
    elif names and not takes_a_slice:
        yield Mismatch(
            "vgpu", "a whole GPU (state vram for less)", f"{gpu.sold_gb}GB of {gpu.model}"
        )
