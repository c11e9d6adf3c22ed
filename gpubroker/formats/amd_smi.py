"""`amd-smi static --json`: a list of cards, which newer releases wrap in `gpu_data`."""

from gpubroker.decoding import decode_json
from gpubroker.errors import InvalidInput, quoted
from gpubroker.formats import amd
from gpubroker.formats.fields import Fields, outline, records
from gpubroker.formats.inventory import ImportOptions, Inventory
from gpubroker.hardware.report import UNREADABLE, Device

COMMAND = "amd-smi static --json"

_SIZE_KEYS = ("size", "vram_size", "vram_size_mb")
_MIB_PER_UNIT = {"mb": 1, "mib": 1, "gb": 1024, "gib": 1024}


def recognises(text: str) -> bool:
    keys = outline(text)
    return "gpu_data" in keys or ("gpu" in keys and "node" not in keys)


def read(text: str, options: ImportOptions) -> Inventory:
    cards = records(decode_json(text))
    if cards and "gpu_data" in cards[0]:
        cards = cards[0].children("gpu_data")
    if not cards or not all("asic" in card or "vram" in card for card in cards):
        raise InvalidInput(f"the file gives no card's name or memory; run {COMMAND}")
    return amd.inventory([_card(card) for card in cards], options)


def _card(card: Fields) -> tuple[Device, amd.Identifiers]:
    asic = card.child("asic")
    device = Device(
        vendor="AMD",
        model=amd.model(asic.text("market_name"), card.child("board").text("product_name")),
        vram_mib=(_vram_mib(card.child("vram")) or UNREADABLE) if "vram" in card else None,
        microarchitecture=amd.gfx_target(asic.text("target_graphics_version")),
        driver=amd.driver(card.child("driver").text("version", "driver_version")),
    )
    bus = card.child("bus").text("bdf")
    return device, amd.identifiers(asic.text("asic_serial"), bus, card.text("gpu"))


def _vram_mib(vram: Fields) -> int | None:
    for key in filter(vram.is_object, _SIZE_KEYS):
        size = vram.child(key)
        unit = size.text("unit") or "MB"
        if unit.lower() not in _MIB_PER_UNIT:
            raise size.error("unit", f"expected MB or GB, not {quoted(unit)}")
        return (size.number("value") or 0) * _MIB_PER_UNIT[unit.lower()]
    return vram.mib(*_SIZE_KEYS)
