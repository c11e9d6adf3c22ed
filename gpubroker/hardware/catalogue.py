"""The catalogue's data file, as typed tables."""

import re
import tomllib
from importlib.resources import files

from msgspec import Struct, convert


class Card(Struct, frozen=True, forbid_unknown_fields=True, eq=False):
    name: str
    vendor: str
    microarchitecture: str
    compute_capability: str | None = None
    sizes: dict[int, int] = {}  # GB as sold -> MiB as typically reported
    aliases: tuple[str, ...] = ()
    sxm_words: tuple[str, ...] = ()


class Microarchitecture(Struct, frozen=True, forbid_unknown_fields=True):
    compute_capabilities: tuple[str, str] | None = None
    dropped_by_cuda: int | None = None
    aliases: tuple[str, ...] = ()


def squashed(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


_DATA = tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text("utf-8"))

CARDS = [
    convert({"name": name, "vendor": vendor, **facts}, Card, str_keys=True)
    for vendor, cards in _DATA["cards"].items()
    for name, facts in cards.items()
]
MICROARCHITECTURES = convert(_DATA["microarchitectures"], dict[str, Microarchitecture])
CUDA_BY_DRIVER = convert(_DATA["cuda_by_driver"], dict[int, str], str_keys=True)
