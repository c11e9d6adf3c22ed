"""Versions compare part by part as integers: 12.10 > 12.9, and 575.51.03 = 575.51.3."""

import re
from functools import lru_cache

from gpubroker.errors import InvalidInput, quoted

Version = tuple[int, ...]


@lru_cache(maxsize=4096)
def parse_version(text: str) -> Version:
    """Trailing zeros are dropped, so that plain tuple comparison treats 12 and 12.0 as equal."""
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){0,5}", text):
        raise InvalidInput(f"{quoted(text)} is not a version such as '12.4'")
    parts = [int(part) for part in text.split(".")]
    while parts and parts[-1] == 0:
        parts.pop()
    return tuple(parts)
