"""`rocm-smi --json`."""

import re

from gpubroker.decoding import decode_json
from gpubroker.errors import InvalidInput
from gpubroker.formats import amd
from gpubroker.formats.fields import Fields, outline
from gpubroker.formats.inventory import ImportOptions, Inventory
from gpubroker.hardware.report import UNREADABLE, Device

COMMAND = (
    "rocm-smi --json --showproductname --showmeminfo vram --showdriverversion "
    "--showuniqueid --showbus"
)

_CARD_KEY = re.compile(r"card([0-9]{1,4})")
_NAMES = ("card series", "device name", "card model")
_TOTAL = "vram total memory (b)"


def recognises(text: str) -> bool:
    return any(map(_CARD_KEY.fullmatch, outline(text)))


def read(text: str, options: ImportOptions) -> Inventory:
    output = Fields(decode_json(text))
    keys = {int(found[1]): key for key in output if (found := _CARD_KEY.fullmatch(key))}
    cards = {index: output.child(keys[index]) for index in sorted(keys)}
    if not any(field in card for card in cards.values() for field in (*_NAMES, _TOTAL)):
        raise InvalidInput(f"the file gives no card's name or memory; run {COMMAND}")
    driver = amd.driver(output.child("system").text("driver version"))
    return amd.inventory([_card(card, index, driver) for index, card in cards.items()], options)


def _card(card: Fields, index: int, driver: str | None) -> tuple[Device, amd.Identifiers]:
    used = card.number("vram total used memory (b)")
    device = Device(
        vendor="AMD",
        model=amd.model(*map(card.text, _NAMES)),
        vram_mib=((card.number(_TOTAL) or 0) // 2**20 or UNREADABLE) if _TOTAL in card else None,
        used_mib=None if used is None else used // 2**20,
        microarchitecture=amd.gfx_target(card.text("gfx version")),
        driver=driver,
    )
    return device, amd.identifiers(card.text("unique id"), card.text("pci bus"), str(index))
