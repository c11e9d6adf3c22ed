"""What a node's labels say of its cards: NVIDIA's feature discovery, AMD's, and the clouds'."""

import re

from gpubroker.errors import quoted
from gpubroker.formats import amd
from gpubroker.formats.fields import Fields
from gpubroker.hardware.architectures import (
    microarchitecture_named,
    microarchitecture_with,
    vendor_named_in,
)
from gpubroker.hardware.names import read_name
from gpubroker.hardware.report import UNREADABLE, Device

_CLOUD_PREFIXES = (
    "karpenter.k8s.aws/instance-gpu",
    "eks.amazonaws.com/instance-gpu",
    "karpenter.azure.com/sku-gpu",
)
_GKE_MODEL = "cloud.google.com/gke-accelerator"
_EKS_MODEL = "k8s.amazonaws.com/accelerator"
# No card has 16 TiB; some releases of GPU Feature Discovery wrote bytes.
_FEWEST_BYTES = 2**24


def cloud_card(labels: Fields) -> Device:
    free_text = labels.text(_EKS_MODEL) or ""  # also set to "vgpu", or for chips that are no GPU
    eks_model = free_text if read_name(free_text[:255]).card else None
    vendor = labels.text(*_cloud_keys("manufacturer"))
    return Device(
        vendor=vendor and (vendor_named_in(vendor) or vendor),
        model=labels.text(_GKE_MODEL, *_cloud_keys("name")) or eks_model,
        vram_mib=labels.number(*_cloud_keys("memory")),
    )


def cloud_count(labels: Fields) -> int | None:
    return labels.number(f"{_GKE_MODEL}-count", *_cloud_keys("count"))


def _cloud_keys(fact: str) -> list[str]:
    return [f"{prefix}-{fact}" for prefix in _CLOUD_PREFIXES]


def nvidia_card(labels: Fields, cloud: Device) -> Device:
    capability = _version(labels, "nvidia.com/gpu.compute", "major", "minor")
    family = labels.text("nvidia.com/gpu.family") or ""
    known = microarchitecture_named(family)
    # Releases older than a card call it "undefined", or call Ada "ampere".
    is_right = known and (not capability or microarchitecture_with(capability) in (known, None))
    is_vgpu = (labels.text("nvidia.com/vgpu.present") or "").lower() == "true"
    return Device(
        vendor=cloud.vendor or "NVIDIA",
        model=labels.text("nvidia.com/gpu.product") or cloud.model,
        vram_mib=nvidia_memory(labels, "nvidia.com/gpu")
        or (UNREADABLE if is_vgpu else cloud.vram_mib),
        microarchitecture=family if is_right else None,
        compute_capability=capability,
        cuda=_version(labels, "nvidia.com/cuda.runtime-version", "full")
        or _version(labels, "nvidia.com/cuda.runtime-version", "major", "minor")
        or _version(labels, "nvidia.com/cuda.runtime", "major", "minor"),
        driver=_version(labels, "nvidia.com/cuda.driver-version", "full")
        or _version(labels, "nvidia.com/cuda.driver-version", "major", "minor", "revision")
        or _version(labels, "nvidia.com/cuda.driver", "major", "minor", "rev"),
    )


def nvidia_memory(labels: Fields, resource: str) -> int | None:
    size = labels.number(f"{resource}.memory")
    return size // 2**20 if size and size >= _FEWEST_BYTES else size


def _version(labels: Fields, prefix: str, *parts: str) -> str | None:
    values = []
    for part in parts:
        if not (value := labels.text(f"{prefix}.{part}")):
            break
        values.append(value)
    return ".".join(values) or None


def amd_card(labels: Fields, cloud: Device) -> Device:
    vram_mib = cloud.vram_mib
    if size := _amd_value(labels, "vram"):
        if not (gib := re.fullmatch(r"(?i)([0-9]{1,5})G", size)):
            raise labels.error("amd.com/gpu.vram", f"expected a size like 64G, not {quoted(size)}")
        vram_mib = int(gib[1]) * 1024
    return Device(
        vendor="AMD",
        model=amd.model(_amd_value(labels, "product-name"), cloud.model),
        vram_mib=vram_mib,
        driver=amd.driver(_amd_value(labels, "driver-version")),
    )


def amd_count(labels: Fields) -> int | None:
    for fact in ("device-id", "family", "vram", "product-name", "cu-count"):
        if counts := _amd_counts(labels, fact):
            return sum(counts.values())
    return None


def _amd_value(labels: Fields, fact: str) -> str | None:
    """Unknown where the cards differ, since the labels do not say which is which."""
    counts = _amd_counts(labels, fact)
    if len(counts) > 1:
        return None
    stated = labels.text(f"amd.com/gpu.{fact}", f"beta.amd.com/gpu.{fact}")
    return stated or next(iter(counts), None)


def _amd_counts(labels: Fields, fact: str) -> dict[str, int]:
    """`beta.amd.com/gpu.vram.64G: "8"` says that eight cards have 64G."""
    prefixes = (f"amd.com/gpu.{fact}.", f"beta.amd.com/gpu.{fact}.")
    return {
        key.partition(f"/gpu.{fact}.")[2]: labels.number(key) or 0
        for key in labels
        if key.startswith(prefixes)
    }
