"""A rule as a value. Placing and explaining run the same checks; only explaining asks why."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from broker.engine.state.facts import MICRO
from broker.engine.state.places import Mask, Place, Rows, Table
from jobs.requirements.predicate import Mismatch


class Check(NamedTuple):
    passes: Callable[[Rows], Mask]
    why_not: Callable[[Place], Iterable[Mismatch]]


Rejections = list[tuple[Check, Rows]]


def narrow(rows: Rows, checks: Iterable[Check], rejections: Rejections | None = None) -> Rows:
    """The rows that pass every check. Each other row is put down to the first that it failed."""
    for check in checks:
        if not rows.size:
            break
        passes = check.passes(rows)
        if rejections is not None:
            rejections.append((check, rows[~passes]))
        rows = rows[passes]
    return rows


def all_but(table: Table, places: Iterable[Place]) -> Callable[[Rows], Mask]:
    is_open = np.ones(len(table.site), bool)
    is_open[[place.row for place in places]] = False
    return lambda rows: is_open[rows]


def gpus_text(micro_gpus: float) -> str:
    return _amount(round(micro_gpus / MICRO, 2), "GPU")


def cpus_text(cpu_milli: float) -> str:
    return _amount(cpu_milli / 1000, "CPU")


def _amount(number: float, noun: str) -> str:
    return f"{number:g} {noun}" if number == 1 else f"{number:g} {noun}s"
