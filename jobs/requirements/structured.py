"""The `gpu` object."""

from typing import Annotated

from msgspec import Meta

from gpubroker.decoding import Line, Strict
from gpubroker.errors import in_field
from gpubroker.hardware.report import MOST_GPUS_PER_NODE
from jobs.requirements import parts
from jobs.requirements.bounds import memory_bounds, version_bounds
from jobs.requirements.model_names import checked_models
from jobs.requirements.requirement import GpuSpec

Names = Annotated[tuple[Line, ...], Meta(max_length=32)]
# A comparison or range; or a list of exact values, of which any will do.
Range = Line | int | Annotated[tuple[Line | int, ...], Meta(min_length=1, max_length=32)]


class GpuRequest(Strict, frozen=True):
    """GPUs of one class on one node. `share_mib` or `fraction` asks for part of each."""

    count: Annotated[int, Meta(ge=0, le=MOST_GPUS_PER_NODE)] | None = None
    vendor: Line | None = None
    models: Names = ()
    exclude_models: Names = ()
    vram: Range | None = None
    microarchitectures: Names = ()
    exclude_microarchitectures: Names = ()
    compute_capability: Range | None = None
    cuda: Range | None = None
    driver: Range | None = None
    share_mib: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    fraction: Annotated[float, Meta(ge=0.001, le=1)] | None = None
    allow_mig: bool = False


def read_spec(request: GpuRequest) -> GpuSpec:
    with in_field("vendor"):
        vendor = parts.vendor(request.vendor)
    with in_field("models"):
        models = _models(request.models)
    with in_field("exclude_models"):
        exclude_models = _models(request.exclude_models)
    with in_field("microarchitectures"):
        microarchitectures = parts.microarchitectures(request.microarchitectures)
    with in_field("exclude_microarchitectures"):
        exclude_microarchitectures = parts.microarchitectures(request.exclude_microarchitectures)
    with in_field("vram"):
        vram = memory_bounds(request.vram)
    with in_field("compute_capability"):
        compute_capability = version_bounds(request.compute_capability)
    with in_field("cuda"):
        cuda = version_bounds(request.cuda)
    with in_field("driver"):
        driver = version_bounds(request.driver)
    return GpuSpec(
        vendor=vendor,
        models=(models,) if models else (),
        exclude_models=exclude_models,
        microarchitectures=microarchitectures,
        exclude_microarchitectures=exclude_microarchitectures,
        vram=vram,
        compute_capability=compute_capability,
        cuda=cuda,
        driver=driver,
    )


def _models(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for text in texts for name in checked_models(text)))
