"""A requirement in a few words."""

from functools import lru_cache
from typing import Any

import msgspec

from jobs.requirements.bounds import shown
from jobs.requirements.requirement import GpuNeed, Requirement, from_stored


@lru_cache(maxsize=4096)
def described(stored: str) -> tuple[dict[str, Any], str]:
    """A stored requirement as the API shows it, and in words. A damaged one breaks no list."""
    try:
        requirement = from_stored(stored)
    except msgspec.DecodeError:
        return {}, "something that the broker cannot read"
    shown = msgspec.to_builtins(msgspec.structs.replace(requirement, site_ids=()))
    return shown, in_words(requirement)


def in_words(requirement: Requirement) -> str:
    cpus = (requirement.cpu_milli or 0) / 1000
    parts = [
        ", else ".join(map(_gpus, requirement.gpus)) or "no GPU",
        f"{cpus:g} CPU{'s' * (cpus != 1)}" if cpus else "",
        f"{requirement.memory_mib} MiB of memory" if requirement.memory_mib else "",
        " or ".join(requirement.cpu_archs),
    ]
    return "; ".join(filter(None, parts))


def _gpus(need: GpuNeed) -> str:
    spec = need.spec
    share = (
        f"{need.share_mib} MiB of "
        if need.share_mib
        else f"{need.fraction:g} of "
        if need.fraction
        else ""
    )
    models = " and ".join(" or ".join(group) for group in spec.models)
    bounds = {
        "": spec.vram,
        "compute capability ": spec.compute_capability,
        "CUDA ": spec.cuda,
        "driver ": spec.driver,
    }
    details = [
        " or ".join(spec.microarchitectures),
        *(f"not {name}" for name in (*spec.exclude_models, *spec.exclude_microarchitectures)),
        *(name + shown(each) for name, each in bounds.items() if each),
    ]
    what = " ".join(filter(None, [spec.vendor, models or "GPU"]))
    listed = ", ".join(filter(None, details))
    return f"{share}{need.count} x {what}" + (f" ({listed})" if listed else "")
