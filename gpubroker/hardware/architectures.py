"""One spelling for each vendor and architecture, and what CUDA makes of them."""

import re

from gpubroker.hardware.catalogue import CUDA_BY_DRIVER, MICROARCHITECTURES, squashed
from gpubroker.hardware.versions import parse_version

_VENDOR_WORDS = {
    "NVIDIA": r"nvidia|tesla|geforce|quadro",
    "AMD": r"amd|advanced micro devices|radeon|instinct",
    "Intel": r"intel",
}
VENDORS = tuple(_VENDOR_WORDS)

CPU_ARCHITECTURES = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
    "ppc64le": "ppc64le",
    "riscv64": "riscv64",
    "s390x": "s390x",
}

_MICROARCHITECTURE_SPELLINGS = {
    squashed(spelling): name
    for name, facts in MICROARCHITECTURES.items()
    for spelling in (name, *facts.aliases)
}


def vendor_named_in(text: str) -> str | None:
    for vendor, words in _VENDOR_WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", text, re.IGNORECASE):
            return vendor
    return None


def microarchitecture_named(text: str) -> str | None:
    """NVIDIA's go by name; AMD's by gfx target, which need not be in the catalogue."""
    spelling = squashed(text)
    if re.fullmatch(r"gfx[0-9][0-9a-f]{2,3}", spelling):
        return spelling
    return _MICROARCHITECTURE_SPELLINGS.get(spelling)


def microarchitecture_with(compute_capability: str) -> str | None:
    for name, facts in MICROARCHITECTURES.items():
        if facts.compute_capabilities:
            first, last = map(parse_version, facts.compute_capabilities)
            if first <= parse_version(compute_capability) <= last:
                return name
    return None


def cuda_that_dropped(microarchitecture: str | None) -> int | None:
    facts = MICROARCHITECTURES.get(microarchitecture or "")
    return facts.dropped_by_cuda if facts else None


def cuda_floor(nvidia_driver: str) -> str | None:
    """The CUDA version that this driver supports at the least."""
    branches = [branch for branch in CUDA_BY_DRIVER if (branch,) <= parse_version(nvidia_driver)]
    return CUDA_BY_DRIVER[max(branches)] if branches else None
