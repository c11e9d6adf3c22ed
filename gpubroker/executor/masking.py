"""Hides secrets in a log that arrives in parts. Offsets stay true, since each byte gets one `*`."""

import re
from collections.abc import Iterable

_SHORTEST_PART = 8  # a shorter line or fragment of a secret gives little away
_MOST_LINES = 100
_STAR = ord("*")


class Masker:
    """The end of a part is held back for as long as it could be the start of a secret."""

    def __init__(self, values: Iterable[str]) -> None:
        found = set()
        for value in (each.encode() for each in values):
            # A terminal or a logger may change what is between the lines.
            lines = [line.strip() for line in value.splitlines()[:_MOST_LINES]]
            found |= {value.strip(), *(line for line in lines if len(line) >= _SHORTEST_PART)}
        self._secrets = list(filter(None, found))
        self._held = self._held_masked = b""

    def mask(self, data: bytes, *, follows_a_gap: bool = False) -> bytes:
        raw = self._held + data
        masked = self.masked(raw)
        known = self._held_masked
        if follows_a_gap:
            known = b"*" * _overlap(raw[::-1], (each[::-1] for each in self._secrets))
        start = bytes(a if a == _STAR else b for a, b in zip(known, masked, strict=False))
        masked, cut = start + masked[len(start) :], len(raw) - _overlap(raw, self._secrets)
        self._held, self._held_masked = raw[cut:], masked[cut:]
        return masked[:cut]

    def masked(self, whole: bytes) -> bytes:
        """Each secret is looked for in the bytes as they came, since two may overlap."""
        masked = bytearray(whole)
        for secret in self._secrets:
            for found in re.finditer(re.escape(secret), whole):
                masked[found.start() : found.end()] = b"*" * len(secret)
        return bytes(masked)

    def flush(self) -> bytes:
        """What was held back, when nothing follows it."""
        rest, self._held, self._held_masked = self._held_masked, b"", b""
        return b"*" * len(rest) if len(rest) >= _SHORTEST_PART else rest


def _overlap(data: bytes, secrets: Iterable[bytes]) -> int:
    """The length of the longest end of the data with which a longer secret starts."""
    longest = 0
    for secret in secrets:
        tail = data[max(len(data) - len(secret) + 1, 0) :]
        position = tail.find(secret[:1])
        while position >= 0 and not secret.startswith(tail[position:]):
            position = tail.find(secret[:1], position + 1)
        longest = max(longest, len(tail) - position if position >= 0 else 0)
    return longest
