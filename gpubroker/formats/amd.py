"""What AMD's two tools and its node labels have in common: values that are not what they claim."""

import re

from msgspec.structs import replace

from gpubroker.formats.devices import distinct_ids
from gpubroker.formats.inventory import ImportOptions, Inventory
from gpubroker.hardware.report import Device, NodeReport

Identifiers = tuple[str | None, ...]


def inventory(cards: list[tuple[Device, Identifiers]], options: ImportOptions) -> Inventory:
    ids = distinct_ids([identifiers for _, identifiers in cards])
    devices = tuple(replace(card, id=own) for (card, _), own in zip(cards, ids, strict=True))
    return Inventory([NodeReport(options.node_name(), source="measured", gpus=devices)])


def identifiers(serial: str | None, bus: str | None, index: str | None) -> Identifiers:
    """Best first, spelt alike for both tools. `GPU-<serial>` is what ROCR_VISIBLE_DEVICES takes."""
    digits = re.fullmatch(r"(?:0x)?0*([1-9a-f][0-9a-f]{0,15})", (serial or "").lower())
    return (f"GPU-{digits[1]:0>16}" if digits else None, bus and bus.lower(), index)


def model(*names: str | None) -> str | None:
    """The first real name. Where the tools know none they print a PCI id in its place."""
    return next((n for n in names if n and not re.fullmatch(r"(?i)0x[0-9a-f]+", n)), None)


def gfx_target(text: str | None) -> str | None:
    """A malformed target, such as `gfx9010`, is left for the catalogue to supply."""
    target = (text or "").lower()
    return target if re.fullmatch(r"gfx([6-9]|1[0-9])[0-9][0-9a-f]", target) else None


def driver(text: str | None) -> str | None:
    """The in-tree module has no version of its own, and the kernel's banner appears instead."""
    return text if text and re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){1,5}", text) else None
