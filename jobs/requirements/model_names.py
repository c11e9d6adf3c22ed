"""Whether a GPU is the model that was asked for, by name or by pattern."""

import re
from functools import lru_cache
from typing import Any

import re2

from gpubroker.errors import InvalidInput, quoted
from gpubroker.hardware.architectures import microarchitecture_named
from gpubroker.hardware.classes import GpuClass
from gpubroker.hardware.names import VARIANTS, ModelName, names_a_model, read_name

_FORMS = frozenset({"sxm", "pcie", "nvl"})


def is_pattern(wanted: str) -> bool:
    # The dot in a MIG profile such as 1g.5gb is part of the name.
    return bool(re.search(r"[*+?|^$\\()\[\]{}]|(?<!\d[gc])\.", wanted))


def checked_models(text: str) -> tuple[str, ...]:
    """One name or pattern, or several names as people list them: `T4,P100` or `(T4|P100)`."""
    text = checked_model(text)
    choices = [each.strip() for each in text.removeprefix("(").removesuffix(")").split("|")]
    if len(choices) > 1 and all(read_name(each).card and not is_pattern(each) for each in choices):
        return tuple(choices)  # as a pattern, it would miss "Tesla T4"
    return (text,) if is_pattern(text) else tuple(map(checked_model, text.split(",")))


def checked_model(wanted: str) -> str:
    wanted = wanted.strip()
    if is_pattern(wanted):
        _compiled(wanted)
    if re.search(r"[<>=&]", wanted):
        raise InvalidInput(f"{quoted(wanted)} holds another constraint; put ':' before that one")
    if not (is_pattern(wanted) or names_a_model(wanted)):
        advice = "it is a microarchitecture" if microarchitecture_named(wanted) else "try 'A100'"
        raise InvalidInput(f"{quoted(wanted)} names no GPU model; {advice}")
    return wanted


def is_model(wanted: str, gpu: GpuClass) -> bool | None:
    """None where the GPU's name says too little to tell."""
    name = gpu.model or ""
    if name and (
        wanted.lower() == name.lower() or (is_pattern(wanted) and _compiled(wanted).match(name))
    ):
        return True
    if not names_a_model(name):
        return None
    if is_pattern(wanted):
        return False
    found = read_name(name)
    return _is_named(read_name(wanted), found, (None if gpu.mig else gpu.sold_gb) or found.size_gb)


def could_be_one_model(first: str, second: str) -> bool:
    if is_pattern(first) or is_pattern(second):
        return True
    one, other = read_name(first), read_name(second)
    return (
        _is_named(one, other, other.size_gb) is not False
        or _is_named(other, one, one.size_gb) is not False
    )


def always_includes(general: str, specific: str) -> bool:
    if is_pattern(general) or is_pattern(specific):
        return general.lower() == specific.lower()
    name = read_name(specific)
    return _is_named(read_name(general), name, name.size_gb) is True


def _is_named(wanted: ModelName, found: ModelName, found_gb: int | None) -> bool | None:
    if wanted.size_gb and found_gb and wanted.size_gb != found_gb:
        return False
    if wanted.card and found.card:
        if wanted.card is not found.card:
            return False
        if wanted.qualifiers - found.qualifiers:
            return False if found.qualifiers & _FORMS and wanted.qualifiers & _FORMS else None
    elif not wanted.words <= found.words or (found.words - wanted.words) & VARIANTS:
        return False
    elif wanted.card:
        return None  # the name lists several cards, as "MI250X / MI250" does
    return None if wanted.size_gb and not found_gb else True


@lru_cache(maxsize=512)
def _compiled(pattern: str) -> Any:
    if re.search(r"\(\?<?[=!]", pattern):
        raise InvalidInput(
            f"the pattern {quoted(pattern)} looks ahead or behind, which is not supported; "
            "to rule models out, use model!=PATTERN or exclude_models"
        )
    options = re2.Options()
    options.case_sensitive = False
    options.log_errors = False
    options.max_mem = 256 * 1024
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise InvalidInput(f"{quoted(pattern)} is not a valid pattern: {cause}") from None
