"""A class of GPU: everything that a requirement can ask about one device."""

from msgspec import Struct

from gpubroker.hardware.architectures import (
    microarchitecture_named,
    microarchitecture_with,
    vendor_named_in,
)
from gpubroker.hardware.names import ModelName, read_name
from gpubroker.hardware.report import Device

# Cards report up to this much less than they are sold as: a 16 GB T4 shows 15109 MiB.
SOLD_SIZE_TOLERANCE = 0.08
_SLICE_BELOW = 0.45


class GpuClass(Struct, frozen=True, cache_hash=True):
    """None means unknown."""

    vendor: str | None = None
    model: str | None = None  # as reported
    family: str | None = None  # the catalogue's name for it
    vram_mib: int | None = None
    sold_gb: int | None = None
    microarchitecture: str | None = None
    compute_capability: str | None = None
    cuda: str | None = None
    driver: str | None = None
    mig: bool = False

    @property
    def name(self) -> str:
        """One name for every spelling of the model."""
        return (self.family or self.model or "unknown model") + (" MIG" if self.mig else "")

    @property
    def is_virtual(self) -> bool:
        """A vGPU, by its name or by having far less memory than its card."""
        name = read_name(self.model or "")
        smallest_mib = min(_sizes(name).values(), default=0)
        return not self.mig and (
            name.is_vgpu or 0 < (self.vram_mib or 0) < _SLICE_BELOW * smallest_mib
        )

    @property
    def title(self) -> str:
        return f"{self.name} {self.sold_gb}GB" if self.sold_gb else self.name


def classify(device: Device) -> GpuClass:
    """What was reported, with the gaps filled from the catalogue."""
    name = read_name(device.model or "")
    card = name.card
    mig = device.mig or name.is_mig
    whole_card = not (mig or name.is_vgpu)

    if device.vram_mib is None:
        vram_mib = _typical_vram(name) if whole_card else None
    else:
        vram_mib = device.vram_mib if isinstance(device.vram_mib, int) else None

    if device.microarchitecture:
        uarch = microarchitecture_named(device.microarchitecture) or device.microarchitecture
    else:
        implied = device.compute_capability and microarchitecture_with(device.compute_capability)
        uarch = (
            implied
            or (card.microarchitecture if card else microarchitecture_named(device.model or ""))
            or ""
        )

    return GpuClass(
        vendor=_vendor(device, name),
        model=device.model,
        family=card.name if card else None,
        vram_mib=vram_mib,
        sold_gb=None if vram_mib is None else _sold_gb(vram_mib, name, whole_card),
        microarchitecture=uarch or None,
        compute_capability=device.compute_capability or (card.compute_capability if card else None),
        cuda=device.cuda,
        driver=device.driver,
        mig=mig,
    )


def _vendor(device: Device, name: ModelName) -> str | None:
    if device.vendor:
        return vendor_named_in(device.vendor) or device.vendor
    if name.card:
        return name.card.vendor
    return vendor_named_in(device.model or "") or ("NVIDIA" if device.cuda else None)


def _sizes(name: ModelName) -> dict[int, int]:
    if name.card is None:
        return {}
    return {gb: mib for gb, mib in name.card.sizes.items() if name.size_gb in (None, gb)}


def _typical_vram(name: ModelName) -> int | None:
    sizes = _sizes(name)
    return next(iter(sizes.values())) if len(sizes) == 1 else None


def _sold_gb(vram_mib: int, name: ModelName, whole_card: bool) -> int:
    sizes = _sizes(name)
    if whole_card and sizes:
        nearest = min(sizes, key=lambda gb: abs(sizes[gb] - vram_mib))
        if abs(vram_mib / (nearest * 1024) - 1) <= SOLD_SIZE_TOLERANCE:
            return nearest
    return (vram_mib + 512) // 1024
