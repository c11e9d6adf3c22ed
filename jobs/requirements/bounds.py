"""Comparisons on memory and versions, such as `>=40GB` or `>=12.0,<13`."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from msgspec import Struct

from gpubroker.errors import InvalidInput, quoted
from gpubroker.hardware.classes import SOLD_SIZE_TOLERANCE
from gpubroker.hardware.versions import parse_version

Quantity = tuple[int | float, ...]  # a version's parts, or one amount of memory
Unit = Literal["", "MiB", "GB"]
Spelling = str | int | Sequence[str | int]

_COMPARE = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_OPERATORS = {"": ">=", "=": "==", "==": "==", "!=": "!="} | {op: op for op in _COMPARE}
_MIB_IN = {"": 1, "m": 1, "mb": 1, "mi": 1, "mib": 1, "gi": 1024, "gib": 1024}
_A_LITTLE_MORE = (0,) * 6 + (1,)


class Bound(Struct, frozen=True, omit_defaults=True):
    text: str  # as it is shown to people
    operator: str
    values: tuple[Quantity, ...]  # `==` may list several, of which any will do
    unit: Unit = ""

    def admits(self, found: Quantity) -> bool:
        if compare := _COMPARE.get(self.operator):
            return bool(compare(found, self.values[0]))
        return (found in self.values) == (self.operator == "==")

    @property
    def floor(self) -> Quantity | None:
        return min(self.values) if self.operator in (">=", ">", "==") else None


def version_bounds(spelling: Spelling | None) -> tuple[Bound, ...]:
    return _bounds(spelling, lambda text: (parse_version(text), "", text))


def memory_bounds(spelling: Spelling | None) -> tuple[Bound, ...]:
    return _bounds(spelling, _memory)


def shown(bounds: Iterable[Bound]) -> str:
    return ",".join(bound.text for bound in bounds)


def can_all_hold(bounds: Sequence[Bound]) -> bool:
    as_sold = [bound for bound in bounds if bound.unit == "GB"]
    literal = [bound for bound in bounds if bound.unit != "GB"]
    loosened = [looser for bound in as_sold for looser in _in_mib(bound)]
    return _overlap(as_sold) and _overlap(literal + loosened)


def _bounds(
    spelling: Spelling | None, read: Callable[[str], tuple[Quantity, Unit, str]]
) -> tuple[Bound, ...]:
    if spelling is None:
        return ()
    if not isinstance(spelling, str | int):
        values, units, texts = zip(*(read(str(item).strip()) for item in spelling), strict=True)
        if len(set(units)) > 1:
            raise InvalidInput("give every value of a list in GB, or none")
        return (Bound(" or ".join(texts), "==", values, units[0]),)
    bounds = []
    for part in str(spelling).split(","):
        value_text = part.lstrip(" <>=!~^").rstrip()
        written = part[: len(part.rstrip()) - len(value_text)].strip()
        if written not in _OPERATORS:
            raise InvalidInput(f"unknown operator {quoted(written)}; use >=, >, <=, <, == or !=")
        value, unit, text = read(value_text)
        bounds.append(Bound(_OPERATORS[written] + text, _OPERATORS[written], (value,), unit))
    return tuple(bounds)


def _memory(text: str) -> tuple[Quantity, Unit, str]:
    size = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?) *([gm]i?b?|)", text, re.IGNORECASE)
    if not size:
        raise InvalidInput(f"{quoted(text)} is not a size such as '40GB', '40GiB' or '40960MiB'")
    amount = float(size[1]) if "." in size[1] else int(size[1])
    if mib := _MIB_IN.get(size[2].lower()):
        return (amount * mib,), "MiB", size[1] + ("MiB" if mib == 1 else "GiB")
    return (amount,), "GB", f"{size[1]}GB"


def _overlap(bounds: Sequence[Bound]) -> bool:
    """If any value passes them all, so does zero, a value named, or one just above that."""
    named = [value for bound in bounds for value in bound.values]
    trials = [(), *named, *(value + _A_LITTLE_MORE for value in named)]
    return any(all(bound.admits(trial) for bound in bounds) for trial in trials)


def _in_mib(as_sold: Bound) -> Iterable[Bound]:
    """What a bound on the sold size implies for the reported one."""
    if as_sold.floor:
        least = (as_sold.floor[0] * (1 - SOLD_SIZE_TOLERANCE) - 0.5) * 1024
        yield Bound("", ">=", ((least,),))
    if as_sold.operator in ("<=", "<", "=="):
        most = (max(as_sold.values)[0] * (1 + SOLD_SIZE_TOLERANCE) + 0.5) * 1024
        yield Bound("", "<=", ((most,),))
