"""Other tools' JSON: keys in any letter case, numbers that may be text, placeholders anywhere."""

import re
from collections.abc import Iterator, Sized
from typing import Any

from msgspec import DecodeError, Raw, json

from gpubroker.errors import InvalidInput, quoted
from gpubroker.hardware.report import stated

# YAML arrives with every scalar as text, its nulls included.
_NOTHING = (None, "", "null", "~", "N/A")
MOST_ENTRIES = 50_000


def check_length(entries: Sized, path: str = "") -> None:
    if len(entries) > MOST_ENTRIES:
        raise InvalidInput(f"this has over {MOST_ENTRIES:,} entries; send it in parts", path)


def is_json(text: str) -> bool:
    return text.startswith(("{", "["))


def outline(text: str | Raw) -> dict[str, Raw]:
    """The top level of a JSON object, or of a list's first item. Nothing below it is built."""
    try:
        top: Any = json.decode(text, type=dict[str, Raw] | list[Raw])
        if isinstance(top, list):
            top = json.decode(top[0], type=dict[str, Raw]) if top else {}
    except DecodeError, RecursionError:
        return {}
    check_length(top)
    return {key.strip().lower(): value for key, value in top.items()}


def records(data: object) -> list[Fields]:
    """A list of objects, or one object that stands alone."""
    if isinstance(data, list):
        check_length(data)
        return [Fields(item, f"[{position}]") for position, item in enumerate(data)]
    return [Fields(data)]


class Fields:
    """One object. Its getters take lower-case keys, and their errors name the field."""

    def __init__(self, data: object, path: str = "") -> None:
        if not isinstance(data, dict):
            raise InvalidInput("expected an object with named fields", path)
        check_length(data, path)
        self._values: dict[str, Any] = {key.strip().lower(): item for key, item in data.items()}
        self._path = path

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def error(self, key: str, message: str) -> InvalidInput:
        return InvalidInput(message, self._path_to(key))

    def is_object(self, key: str) -> bool:
        return isinstance(self._values.get(key), dict)

    def child(self, key: str) -> Fields:
        value = self._values.get(key)
        return Fields({} if value in _NOTHING else value, self._path_to(key))

    def children(self, key: str) -> list[Fields]:
        value = self._values.get(key)
        if value in _NOTHING:
            return []
        path = self._path_to(key)
        if not isinstance(value, list):
            raise InvalidInput("expected a list", path)
        check_length(value, path)
        return [Fields(item, f"{path}[{position}]") for position, item in enumerate(value)]

    def text(self, *keys: str) -> str | None:
        """The first of these fields that states a value."""
        for key in keys:
            value = self._values.get(key)
            if value is not None and (text := stated(self._scalar(key, value))):
                return text
        return None

    def texts(self, key: str) -> list[str]:
        """A list of values, or one text that joins them with commas."""
        value = self._values.get(key)
        items = value if isinstance(value, list) else (self.text(key) or "").split(",")
        return [text for item in items if (text := self._scalar(key, item))]

    def number(self, *keys: str) -> int | None:
        """The first of these fields that states a value, as a whole number."""
        for key in keys:
            if text := self.text(key):
                if not re.fullmatch(r"[0-9]{1,18}", text):
                    raise self.error(key, f"expected a whole number, not {quoted(text)}")
                return int(text)
        return None

    def mib(self, *keys: str) -> int | None:
        """Likewise for a size. Vendor tools that write "MB" mean MiB."""
        for key in keys:
            if text := self.text(key):
                if not (size := re.fullmatch(r"(?i)([0-9]{1,9})(\.0{1,2})?\s*(Mi?B)?", text)):
                    raise self.error(key, f"expected a size in MiB, not {quoted(text)}")
                return int(size[1])
        return None

    def _scalar(self, key: str, value: object) -> str:
        if isinstance(value, float):
            if not value.is_integer():
                raise self.error(key, f"write {value} as a string, which keeps all of its digits")
            return str(int(value))
        if not isinstance(value, str | int):
            raise self.error(key, "expected text or a number")
        return " ".join(str(value).split())  # a paste may bring no-break spaces

    def _path_to(self, key: str) -> str:
        return f"{self._path}.{key[:80]}" if self._path else key[:80]
