"""Steps that several readers take on the way from a file's entries to devices."""

from collections import Counter
from collections.abc import Sequence

from gpubroker.errors import InvalidInput
from gpubroker.hardware.report import MOST_GPUS_PER_NODE, Device


def distinct_ids(candidates: Sequence[Sequence[str | None]]) -> list[str | None]:
    """For each card, the first of its identifiers that no other card has.

    The partitions of a card share its serial number, and a masked file repeats one UUID.
    """
    uses = Counter(identifier for card in candidates for identifier in set(card))
    return [next((i for i in card if i and uses[i] == 1), None) for card in candidates]


def copies(device: Device, count: int) -> list[Device]:
    check_gpu_count(count)
    return [device] * count


def check_gpu_count(count: int) -> None:
    if count > MOST_GPUS_PER_NODE:
        raise InvalidInput(f"a node can have {MOST_GPUS_PER_NODE} GPUs, not {count:,}")
