"""Printing. Text from users and nodes is shown as text, never as markup or terminal codes."""

import re
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import zip_longest
from typing import Annotated
lazy import json

import typer
lazy import msgspec
lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from gpubroker.errors import BrokerError, InvalidInput, Unreachable

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MOST_STYLED_ROWS = 200  # rich takes a millisecond over each
_COLOURS = {
    "green": ("fits", "running", "succeeded", "online", "created"),
    "yellow": ("busy", "pending", "draining", "changed"),
    "red": ("never", "failed", "offline"),
}
_STYLES = {word: colour for colour, words in _COLOURS.items() for word in words}


class ExitCode(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    NOT_ALLOWED = 3
    UNREACHABLE = 4
    NEVER_FITS = 5
    JOB_DID_NOT_END = 125  # by itself, and so has no exit code to pass on


def exit_code_for(error: Exception) -> ExitCode:
    match error:
        case Unreachable():
            return ExitCode.UNREACHABLE
        case BrokerError(status=401 | 403):
            return ExitCode.NOT_ALLOWED
        case BrokerError(status=400 | 404 | 413) | InvalidInput() | OSError():
            return ExitCode.BAD_INPUT
    return ExitCode.FAILED


def harmless(value: object) -> str:
    text = "" if value is None else f"{value}"
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: object) -> None:
    print(harmless(text), flush=True)


def remark(text: object) -> None:
    """Beside the result, so that a pipe gets the result alone."""
    print(harmless(text), file=sys.stderr, flush=True)


def complain(text: object, about: str = "") -> None:
    if isinstance(text, OSError) and text.filename:
        text = f"{text.filename}: {text.strerror}"
    remark(f"gpubroker: {about}: {text}" if about else f"gpubroker: {text}")


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A terminal gets colours and wrapping. A pipe gets one line for each row, however long."""
    cells = [[harmless(cell).replace("\n", " ") for cell in row] for row in rows]
    if not sys.stdout.isatty() or len(cells) > _MOST_STYLED_ROWS:
        lines = [list(headings), *cells]
        widths = [max(map(len, column)) for column in zip_longest(*lines, fillvalue="")]
        print(
            "\n".join(
                "  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines
            ),
            flush=True,
        )
        return
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in cells:
        table.add_row(*(Text(text, _STYLES.get(text, "")) for text in row))
    Console().print(table)


def counted(number: float, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
