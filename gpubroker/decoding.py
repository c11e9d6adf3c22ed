"""Bytes to text, text to JSON and JSON to typed structs, with errors that name the field."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, inspect

from gpubroker.errors import InvalidInput, unknown

MOST_VALUES = 3_000_000

# Names appear in URLs. PostgreSQL stores no NUL, and a line of output holds no control character.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.@+-]*$(?!\n)"
_LINE_PATTERN = r"^[^\x00-\x1f\x7f]*$(?!\n)"
TEXT_PATTERN = r"^[^\x00]*$"
_VARIABLE_PATTERN = r"^[A-Za-z_][A-Za-z0-9_]*$(?!\n)"
NAME_ADVICE = "use letters, digits and _ . @ + - only, starting with a letter or digit"
_PATTERN_ADVICE = {
    NAME_PATTERN: NAME_ADVICE,
    _LINE_PATTERN: "must not contain control characters",
    TEXT_PATTERN: "must not contain a NUL character",
    _VARIABLE_PATTERN: "a variable's name is letters, digits and _, and starts with no digit",
}

Name = Annotated[str, Meta(max_length=253, pattern=NAME_PATTERN)]
Line = Annotated[str, Meta(max_length=255, pattern=_LINE_PATTERN)]
Text = Annotated[str, Meta(max_length=131_072, pattern=TEXT_PATTERN)]
VariableName = Annotated[str, Meta(max_length=255, pattern=_VARIABLE_PATTERN)]
Moment = Annotated[datetime, Meta(tz=True)]
Id = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class Strict(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """Base of everything that people send: a misspelt field is an error, never ignored."""


def decode_text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InvalidInput(f"not UTF-8 text: {error.reason} at byte {error.start}") from None


def check_value_count(data: bytes, most: int = MOST_VALUES) -> None:
    """Three bytes can make an object of sixty, so a limit on size does not bound memory."""
    if len(data) > most and max(sum(map(data.count, b",[{<")), data.count(b"\n")) > most:
        raise too_many_values(most)


def too_many_values(most: int = MOST_VALUES) -> InvalidInput:
    return InvalidInput(f"this holds more than {most:,} values; send it in parts")


def decode_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"not valid JSON: {error}") from None
    except RecursionError:
        raise InvalidInput("the JSON is nested too deeply") from None


def convert[T](data: object, kind: type[T], *, from_text: bool = False) -> T:
    """Check decoded JSON against a type, or with `from_text` the strings of a query."""
    try:
        return msgspec.convert(data, kind, strict=not from_text)
    except msgspec.ValidationError as error:
        raise _reworded(str(error), kind) from None


def convert_each[T](data: list[Any], kind: type[T], limit: int) -> list[T]:
    return read_each(data, lambda item: convert(item, kind), limit)


def read_each[T](data: list[Any], read: Callable[[Any], T], limit: int) -> list[T]:
    if not 1 <= len(data) <= limit:
        raise InvalidInput(f"send from 1 to {limit:,} items at a time, not {len(data):,}")
    results: list[T] = []
    try:
        for item in data:
            results.append(read(item))
    except InvalidInput as error:
        raise error.inside(len(results)) from None
    return results


def _reworded(complaint: str, kind: type) -> InvalidInput:
    message, _, location = complaint.partition(" - at `")
    path = location.rpartition("$")[2].strip(".`").replace("[...]", "")
    if named := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", message):
        field = f"{path}.{named[2][:80]}".lstrip(".")
        if named[1] == "missing required":
            return InvalidInput("this field is required", field)
        return unknown("field", named[2], _field_names(kind, path), field)
    if message.endswith("got `float`") and "str" in message:
        message = "send this as a string: a JSON number cannot tell version 12.10 from 12.1"
    for pattern, advice in _PATTERN_ADVICE.items():
        if message.endswith(repr(pattern)):
            message = advice
    return InvalidInput(message[0].lower() + message[1:300], path)


def _field_names(kind: type, path: str) -> list[str]:
    fields = list(_fields(inspect.type_info(kind)))
    for step in re.findall(r"[a-z_]+", path):
        fields = [inner for f in fields if f.encode_name == step for inner in _fields(f.type)]
    return [field.encode_name for field in fields]


def _fields(kind: inspect.Type) -> Iterator[inspect.Field]:
    match kind:
        case inspect.StructType():
            yield from kind.fields
        case inspect.UnionType():
            for member in kind.types:
                yield from _fields(member)
        case inspect.CollectionType():
            yield from _fields(kind.item_type)
        case inspect.Metadata():
            yield from _fields(kind.type)
