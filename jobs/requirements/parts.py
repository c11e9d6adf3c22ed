"""What one spelling says about a job's hardware, and how several spellings combine."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations, product

from gpubroker.errors import InvalidInput, unknown
from gpubroker.hardware.architectures import (
    CPU_ARCHITECTURES,
    VENDORS,
    microarchitecture_named,
    vendor_named_in,
)
from gpubroker.hardware.catalogue import MICROARCHITECTURES
from gpubroker.hardware.names import names_a_model, read_name
from jobs.requirements.bounds import can_all_hold, shown
from jobs.requirements.model_names import always_includes, could_be_one_model, is_pattern
from jobs.requirements.requirement import GpuSpec

_MOST_BOUNDS = 16
_MOST_MODELS = 64


@dataclass(frozen=True)
class Part:
    """None means that this spelling does not say."""

    field: str
    spec: GpuSpec | None = None
    count: int | None = None
    cpu_archs: tuple[str, ...] = ()
    sw_platform: str | None = None
    base_platform: str | None = None


def vendor(text: str | None) -> str | None:
    if text is None or text.strip() in ("*", ".*"):
        return None
    if names_a_model(text) or not (name := vendor_named_in(text)):
        raise unknown("vendor", text, VENDORS)
    return name


def microarchitectures(names: Iterable[str]) -> tuple[str, ...]:
    known = set()
    for name in names:
        if not (spelling := microarchitecture_named(name)):
            raise unknown("microarchitecture", name, MICROARCHITECTURES)
        known.add(spelling)
    return tuple(sorted(known))


def cpu_architectures(names: Iterable[str]) -> tuple[str, ...]:
    known = set()
    for name in names:
        if name.strip().lower() not in CPU_ARCHITECTURES:
            raise unknown("CPU architecture", name, CPU_ARCHITECTURES)
        known.add(CPU_ARCHITECTURES[name.strip().lower()])
    return tuple(sorted(known))


def both(first: GpuSpec, second: GpuSpec) -> GpuSpec:
    """The constraints of both. Raises if no GPU could ever meet them."""
    if first.vendor and second.vendor and first.vendor != second.vendor:
        raise _contradiction(f"the vendor cannot be both {first.vendor} and {second.vendor}")
    one, other = first.microarchitectures, second.microarchitectures
    shared = tuple(name for name in one if name in other) if one and other else one or other
    if one and other and not shared:
        raise _contradiction(f"the microarchitecture cannot be {_any(one)} and also {_any(other)}")
    spec = GpuSpec(
        vendor=first.vendor or second.vendor,
        models=first.models + second.models,
        exclude_models=first.exclude_models + second.exclude_models,
        microarchitectures=shared,
        exclude_microarchitectures=(
            first.exclude_microarchitectures + second.exclude_microarchitectures
        ),
        vram=first.vram + second.vram,
        compute_capability=first.compute_capability + second.compute_capability,
        cuda=first.cuda + second.cuda,
        driver=first.driver + second.driver,
    )
    _check_bounds(spec)
    _check_models(spec)
    if shared and set(shared) <= set(spec.exclude_microarchitectures):
        raise _contradiction(f"the microarchitecture {_any(shared)} is asked for and excluded")
    if spec.vendor not in (None, "NVIDIA") and (spec.cuda or spec.compute_capability):
        raise _contradiction(f"{spec.vendor} GPUs have no CUDA version or compute capability")
    return spec


def _check_bounds(spec: GpuSpec) -> None:
    for name in ("vram", "compute_capability", "cuda", "driver"):
        bounds = getattr(spec, name)
        if len(bounds) > _MOST_BOUNDS:
            raise InvalidInput(f"{name} can have at most {_MOST_BOUNDS} comparisons")
        if bounds and not can_all_hold(bounds):
            raise _contradiction(f"no {name} is {shown(bounds)}")


def _check_models(spec: GpuSpec) -> None:
    if sum(map(len, spec.models)) + len(spec.exclude_models) > _MOST_MODELS:
        raise InvalidInput(f"a request can name at most {_MOST_MODELS} models")
    for one, other in combinations(spec.models, 2):
        if not any(could_be_one_model(*pair) for pair in product(one, other)):
            raise _contradiction(f"the model cannot be {_any(one)} and also {_any(other)}")
    for group in spec.models:
        cards = [None if is_pattern(name) else read_name(name).card for name in group]
        if spec.vendor and all(card and card.vendor != spec.vendor for card in cards):
            raise _contradiction(f"{spec.vendor} does not make the {_any(group)}")
        if all(any(always_includes(out, name) for out in spec.exclude_models) for name in group):
            raise _contradiction(f"the model {_any(group)} is asked for and excluded")


def _any(names: Iterable[str]) -> str:
    return " or ".join(names)


def _contradiction(message: str) -> InvalidInput:
    return InvalidInput(f"contradiction: {message}")
