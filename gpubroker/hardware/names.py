"""Reads a GPU's name, however it is spelt, into the card that it means and the remaining words."""

import re
from dataclasses import dataclass
from functools import lru_cache

from gpubroker.hardware.architectures import microarchitecture_named
from gpubroker.hardware.catalogue import CARDS, Card, squashed

_CARD_SPELLINGS = {squashed(name): card for card in CARDS for name in (card.name, *card.aliases)}
_MOST_WORDS_IN_A_CARD = 5

_WORD = re.compile(
    r"(?:\d+c\.)?\d+g\.\d+gb|\d+ ?gb(?![a-z0-9])|(?:rtx|gtx)(?=\d)|\d{4}(?=ti\b|super\b)|[^\W_]+"
)
_MIG_PROFILE = re.compile(r"(\d+c\.)?\d+g\.\d+gb")
_VGPU_PROFILE = re.compile(r"-\d+[abcq]$")
_SIZE = re.compile(r"([0-9]{1,4})gb?")
_SXM = re.compile(r"sxm\d?|nvlink")

# Brands and filler, which say nothing about which card it is.
_NOISE = frozenset(
    {"nvidia", "tesla", "geforce", "quadro", "grid", "amd", "radeon", "instinct", "intel"}
    | {"gpu", "generation", "edition", "shared"}
)
_GENERIC = frozenset({"com", "graphics", "device", "any"})
# Each of these makes a different product: an RTX 4090 Laptop is not an RTX 4090.
VARIANTS = frozenset({"ti", "super", "ada", "laptop", "mobile", "d", "xt", "xtx"})


@dataclass(frozen=True, slots=True)
class ModelName:
    card: Card | None
    size_gb: int | None
    words: frozenset[str]  # all but the noise and the size
    qualifiers: frozenset[str]  # the words beside the card's own, such as "pcie"
    is_mig: bool
    is_vgpu: bool


@lru_cache(maxsize=4096)
def read_name(text: str) -> ModelName:
    lowered = text.strip().lower()
    words = [word.replace(" ", "") for word in _WORD.findall(lowered) if word not in _NOISE]
    card, own_words = _find_card(words)
    sxm_words = card.sxm_words if card else ()
    words = ["sxm" if _SXM.fullmatch(word) or word in sxm_words else word for word in words]
    size_gb = None
    for word in list(words):
        # The "480GB" of a GH200 is host memory, so only a size that the card comes in counts.
        if (size := _SIZE.fullmatch(word)) and (card is None or int(size[1]) in card.sizes):
            size_gb = int(size[1])
            words.remove(word)
    return ModelName(
        card=card,
        size_gb=size_gb,
        words=frozenset(words),
        qualifiers=frozenset(words) - own_words,
        is_mig=any(word == "mig" or _MIG_PROFILE.fullmatch(word) for word in words),
        is_vgpu=bool(_VGPU_PROFILE.search(lowered)),
    )


def names_a_model(text: str | None) -> bool:
    """False for "nvidia.com/gpu", "Graphics Device", "ampere" and the like."""
    return bool(read_name(text or "").words - _GENERIC) and not microarchitecture_named(text or "")


def _find_card(words: list[str]) -> tuple[Card | None, frozenset[str]]:
    """The one card that a run of the words spells. "MI250X / MI250" names two, and so none."""
    found: dict[Card, frozenset[str]] = {}
    start = 0
    while start < len(words):
        for end in range(min(len(words), start + _MOST_WORDS_IN_A_CARD), start, -1):
            if card := _CARD_SPELLINGS.get("".join(words[start:end])):
                found[card] = frozenset(words[start:end])
                start = end - 1
                break
        start += 1
    if len(found) == 1:
        ((card, own_words),) = found.items()
        if not VARIANTS.intersection(words) - own_words:
            return card, own_words
    return None, frozenset()
