"""Signed addresses, each of which lets its holder put or get one piece for a while."""

from typing import NamedTuple

from django.core import signing
from rest_framework.exceptions import PermissionDenied

from gpubroker.protocol.files import Link
from jobs.files.store import LINKS_LAST_S, store
from jobs.models import Piece


class Permit(NamedTuple):
    key: str
    digest: str
    size: int


def link_to(method: str, piece: Piece) -> Link:
    permit = Permit(piece.key, piece.digest, piece.size)
    if direct := store().direct_link(method, *permit):
        return Link(piece.digest, *direct)
    return Link(piece.digest, f"/api/v1/pieces/{signing.dumps(permit, salt=f'piece {method}')}")


def permit_in(method: str, token: str) -> Permit:
    try:
        return Permit(*signing.loads(token, salt=f"piece {method}", max_age=LINKS_LAST_S))
    except signing.BadSignature:
        raise PermissionDenied(
            "this link has expired, or is not for this; ask for another"
        ) from None
