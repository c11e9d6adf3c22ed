"""The wire types, written once for the broker and for its clients and executors.

They ignore fields that they do not know, so that either end can be upgraded first. For the same
reason, give every new field a default.
"""

from urllib.parse import quote


def path(*parts: object) -> str:
    """An address under /api/v1."""
    return "/".join(quote(f"{part}", safe="") for part in parts)
