"""The exceptions for requests that cannot be met, at either end of the wire."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_LISTED = 24


class Refusal(Exception):
    """Not a bug: its message tells a person what to change."""


class BrokerError(Refusal):
    """The broker refused a request. `field` names the part at fault, where there is one."""

    def __init__(self, message: str, status: int = 0, field: str | None = None) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.message, self.status, self.field = message, status, field


class Unreachable(BrokerError):
    """The broker did not answer, or said that it cannot just now."""


class InvalidInput(Refusal, ValueError):
    """Input that its sender can correct. `field` is a path such as `[2].gpu.vram`."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.field = field

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message

    def inside(self, parent: str | int) -> InvalidInput:
        """The same error, seen from the object or list that holds the field."""
        prefix = f"[{parent}]" if isinstance(parent, int) else parent
        separator = "." if self.field and not self.field.startswith("[") else ""
        return InvalidInput(self.message, prefix + separator + self.field)


class Conflict(Refusal):
    """A well-formed request that the present state does not allow."""


class NotYet(Refusal):
    """The same request may succeed in a moment."""


class TooLarge(Refusal):
    def __init__(self, limit_bytes: int) -> None:
        super().__init__(f"the body is over the limit of {limit_bytes >> 20} MiB")


class NoRoom(Refusal):
    """The project's storage quota, or the file store's disk, cannot take these files."""


class CannotStart(Exception):
    """The fault may well be this executor's, so the job should be tried elsewhere."""


@contextmanager
def in_field(name: str | int) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise error.inside(name) from None


def quoted(text: str) -> str:
    """The sender's text as it appears in a message: cut short, control characters escaped."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def unknown(kind: str, word: str, known: Iterable[str], field: str = "") -> InvalidInput:
    """An error that suggests the nearest known word, or else lists them all."""
    spellings = {option.lower(): option for option in known}
    nearest = get_close_matches(word[:80].lower(), spellings, n=1)
    if nearest:
        advice = f"did you mean '{spellings[nearest[0]]}'?"
    else:
        listed = [*spellings.values()][:_MOST_LISTED] + ["..."] * (len(spellings) > _MOST_LISTED)
        advice = f"expected one of {', '.join(listed)}" if listed else "there are none"
    return InvalidInput(f"unknown {kind} {quoted(word)}; {advice}", field)
