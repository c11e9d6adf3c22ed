"""Accelerators as declared on a command line: `type=nvidia-tesla-p100,count=1`."""

import re

from gpubroker.decoding import convert
from gpubroker.errors import InvalidInput, in_field, quoted
from gpubroker.hardware.report import Accelerator


def parse_accelerator(text: str) -> Accelerator:
    fields: dict[str, str | int] = {}
    with in_field("accelerator"):
        for pair in text.split(","):
            key, _, value = (part.strip() for part in pair.partition("="))
            key = key.lower()
            if not value or key in fields:
                raise InvalidInput(f"expected type=MODEL,count=N, not {quoted(text)}")
            is_count = key == "count" and re.fullmatch(r"-?[0-9]{1,9}", value)
            fields[key] = int(value) if is_count else value
        return convert(fields, Accelerator)
