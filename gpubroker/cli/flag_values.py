"""Turns what people type, in flags and in job files, into the API's fields."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from gpubroker.errors import InvalidInput, quoted
lazy from gpubroker.formats.accelerators import parse_accelerator
lazy from gpubroker.job_lists import read_jobs

_UNIT_S = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_UNIT_MIB = {"": 1, "m": 1, "g": 1024, "t": 1024**2}


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def seconds(text: str) -> int:
    text = text.strip().lower()
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text)
    if clock := re.fullmatch(r"(?:([0-9]{1,3})-)?([0-9]{1,4}):([0-5][0-9]):([0-5][0-9])", text):
        return sum(
            int(part or 0) * unit
            for part, unit in zip(clock.groups(), _UNIT_S.values(), strict=True)
        )
    if re.fullmatch(r"([0-9]{1,9}(\.[0-9]+)?[dhms])+", text):
        return round(sum(float(n) * _UNIT_S[unit] for n, unit in re.findall(r"([0-9.]+)(.)", text)))
    raise InvalidInput(f"{quoted(text)} is not a duration such as 90s, 2h30m or 1:30:00")


def mib(text: str) -> int:
    if size := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *(?:([mgt])i?b?)?", text.strip().lower()):
        return round(float(size[1]) * _UNIT_MIB[size[2] or ""])
    raise InvalidInput(f"{quoted(text)} is not a size such as 32GB or 512MiB")


def variables(assignments: list[str]) -> dict[str, str]:
    found = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals and name not in os.environ:
            raise InvalidInput(f"{quoted(name)} is not set here; write NAME=VALUE", "--env")
        found[name] = value if equals else os.environ[name]
    return found


def accelerators(texts: list[str]) -> list[object]:
    return list(map(parse_accelerator, texts))


def jobs_in(file: Path) -> list[dict[str, Any]]:
    try:
        return read_jobs(sys.stdin.buffer.read() if file == Path("-") else file.read_bytes())
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error}") from None
