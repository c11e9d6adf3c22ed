"""PanDA's `architecture`: the shorthand `sw@base#cpu&gpu`, and its JSON form."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Annotated

from msgspec import Meta

from gpubroker.decoding import Line, Strict, convert, decode_json
from gpubroker.errors import InvalidInput, in_field, quoted, unknown
from gpubroker.hardware.architectures import CPU_ARCHITECTURES, microarchitecture_named
from gpubroker.hardware.names import read_name
from jobs.requirements import parts
from jobs.requirements.bounds import memory_bounds, version_bounds
from jobs.requirements.model_names import checked_models
from jobs.requirements.parts import Part
from jobs.requirements.requirement import ANY_GPU, GpuSpec
from jobs.requirements.structured import Names, Range

_ANYTHING = (None, "", "*", ".*")
_KEYS = ("vram", "cuda", "driver", "uarch", "model")
_SHORTHAND = re.compile(r"([^@#&]*)(?:@([^#&]*))?(?:#([^&]*))?(?:&(.*))?")


class ModelPattern(Strict, frozen=True):
    pattern: Line
    excl: bool = False


class PandaCpuSpec(Strict, frozen=True):
    arch: Line | None = None
    vendor: Line | None = None
    instr: Line | None = None


class PandaGpuSpec(Strict, frozen=True):
    vendor: Line | None = None
    model: Line | ModelPattern | None = None
    vram: Range | None = None
    version: Range | None = None
    driver_version: Range | None = None
    microarchitecture: Line | Names = ()
    architecture: Line | Names = ()


class PandaArchitecture(Strict, frozen=True):
    sw_platform: Line | None = None
    base_platform: Line | None = None
    cpu_specs: Annotated[tuple[PandaCpuSpec, ...], Meta(max_length=16)] = ()
    gpu_spec: PandaGpuSpec | None = None


def read_architecture(architecture: str | PandaArchitecture) -> Part:
    if isinstance(architecture, PandaArchitecture):
        return _from_json(architecture)
    if architecture.lstrip().startswith("{"):
        return _from_json(convert(decode_json(architecture), PandaArchitecture))
    if not (pieces := _SHORTHAND.fullmatch(architecture.strip())):
        raise InvalidInput("the shorthand must be on one line")
    sw_platform, base_platform, cpu, gpu = pieces.groups()
    if gpu is None:
        _check_platform(sw_platform)
    if re.search(r"[<>=]", f"{sw_platform}{base_platform}"):
        _check_platform(f"{sw_platform}{base_platform or ''}")
    cpu_specs = [PandaCpuSpec(*cpu.split("-", 2))] if cpu else []
    return _part(sw_platform, base_platform, cpu_specs, None if gpu is None else _shorthand(gpu))


def _check_platform(platform: str | None) -> None:
    """A forgotten `&` must not turn a GPU job into a CPU job with an odd platform."""
    if platform and (
        re.search(r"[<>=]|^(nvidia|amd|gpu|cuda)\b", platform, re.IGNORECASE)
        or read_name(platform).card
        or microarchitecture_named(platform)
    ):
        raise InvalidInput(
            f"{quoted(platform)} is not a platform; the GPU part follows '&', "
            "as in '#&nvidia:vram>=40GB'"
        )


def _part(
    sw_platform: str | None,
    base_platform: str | None,
    cpu_specs: Sequence[PandaCpuSpec],
    spec: GpuSpec | None,
) -> Part:
    cpu_archs = _cpu_architectures(cpu_specs)
    implied = (sw_platform or "").partition("-")[0].lower()
    if not cpu_specs and implied in CPU_ARCHITECTURES:
        cpu_archs = (CPU_ARCHITECTURES[implied],)
    return Part("architecture", spec, None, cpu_archs, sw_platform or None, base_platform or None)


def _cpu_architectures(cpu_specs: Sequence[PandaCpuSpec]) -> tuple[str, ...]:
    for cpu in cpu_specs:
        for what, value in (("vendor", cpu.vendor), ("instruction set", cpu.instr)):
            if value not in _ANYTHING:
                raise InvalidInput(
                    f"the CPU {what} {quoted(value or '')} cannot be checked, since nodes "
                    "report only their CPU architecture; leave it out"
                )
    if any(cpu.arch in _ANYTHING for cpu in cpu_specs):
        return ()
    lists = ((cpu.arch or "").strip("()").split("|") for cpu in cpu_specs)
    return parts.cpu_architectures(name for names in lists for name in names)


def _shorthand(text: str) -> GpuSpec:
    # A colon inside brackets belongs to a pattern.
    head, *attributes = re.split(r":(?![^(]*\))", text)
    vendor, _, model = head.strip().partition("-")
    if not vendor:
        raise InvalidInput("name the GPU's vendor after '&', or '*' for any")
    specs = [GpuSpec(vendor=parts.vendor(vendor)), _model(model), *map(_attribute, attributes)]
    return reduce(parts.both, specs)


def _attribute(text: str) -> GpuSpec:
    pieces = re.match(r"\s*(\w*)\s*([<>=!~]*)\s*", text)
    assert pieces  # the pattern matches any text
    key, operator, value = pieces[1].lower(), pieces[2], text[pieces.end() :].strip()
    if key not in _KEYS:
        raise unknown("key", pieces[1] or text, _KEYS)
    if not (operator and value):
        raise InvalidInput(f"{quoted(text)} needs an operator and a value, as in 'cuda>=12.0'")
    with in_field(key):
        match key:
            case "vram":
                return GpuSpec(vram=memory_bounds(operator + value))
            case "cuda":
                return GpuSpec(cuda=version_bounds(operator + value))
            case "driver":
                return GpuSpec(driver=version_bounds(operator + value))
        if operator not in ("=", "==", "!="):
            raise InvalidInput(f"the operator {quoted(operator)} does not apply; use = or !=")
        if key == "model":
            return _model(value, excluded=operator == "!=")
        names = parts.microarchitectures(re.split(r"[,|]", value))
        if operator == "!=":
            return GpuSpec(exclude_microarchitectures=names)
        return GpuSpec(microarchitectures=names)


def _model(text: str | None, excluded: bool = False) -> GpuSpec:
    if text in _ANYTHING and not excluded:
        return ANY_GPU
    names = checked_models(text or "")
    return GpuSpec(exclude_models=names) if excluded else GpuSpec(models=(names,))


def _from_json(given: PandaArchitecture) -> Part:
    with in_field("gpu_spec"):
        spec = None if given.gpu_spec is None else _gpu_spec(given.gpu_spec)
    return _part(given.sw_platform, given.base_platform, given.cpu_specs, spec)


def _gpu_spec(given: PandaGpuSpec) -> GpuSpec:
    with in_field("vendor"):
        specs = [GpuSpec(vendor=parts.vendor(given.vendor))]
    with in_field("model"):
        if isinstance(given.model, ModelPattern):
            specs.append(_model(given.model.pattern, given.model.excl))
        else:
            specs.append(_model(given.model))
    with in_field("vram"):
        specs.append(GpuSpec(vram=memory_bounds(given.vram)))
    with in_field("version"):
        specs.append(GpuSpec(cuda=version_bounds(given.version)))
    with in_field("driver_version"):
        specs.append(GpuSpec(driver=version_bounds(given.driver_version)))
    for field in ("microarchitecture", "architecture"):
        names = getattr(given, field)
        with in_field(field):
            names = parts.microarchitectures([names] if isinstance(names, str) else names)
        specs.append(GpuSpec(microarchitectures=names))
    return reduce(parts.both, specs)
