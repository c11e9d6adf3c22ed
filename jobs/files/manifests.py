"""Checks the manifests that are sent, and reads those that are stored."""

import hashlib
from collections.abc import Iterator
from pathlib import PurePosixPath

import msgspec

from gpubroker.errors import Conflict, InvalidInput, quoted
from gpubroker.protocol.files import Manifest, stays_inside
from jobs.files.store import store
from jobs.models import FileSet, Piece


def check(manifest: Manifest) -> None:
    names = set()
    for file in manifest.files:
        name = PurePosixPath(file.path)
        if not stays_inside(file.path) or "\0" in file.path:
            raise InvalidInput(f"{quoted(file.path)} would land outside the directory", "files")
        if file.path.endswith("/"):
            if file.size:
                raise InvalidInput(f"the directory {quoted(file.path)} has a size", "files")
        elif not name.parts or f"{name}" in names:
            raise InvalidInput(f"{quoted(file.path)} names no file, or is there twice", "files")
        names.add(f"{name}")
    sizes = {piece.digest: piece.size for piece in manifest.pieces}
    if any(sizes[piece.digest] != piece.size for piece in manifest.pieces):
        raise InvalidInput("one digest has two sizes", "pieces")
    if sum(piece.size for piece in manifest.pieces) != manifest.size:
        raise InvalidInput("the pieces do not add up to the size of the files", "pieces")


def manifest_of(file_set: FileSet) -> Manifest:
    if not file_set.stored_at:
        raise Conflict(f"{file_set} has not all arrived")
    return msgspec.json.decode(b"".join(checked_blocks(file_set.manifest)), type=Manifest)


def checked_blocks(piece: Piece) -> Iterator[bytes]:
    """A damaged piece raises an error in place of its last block."""
    found, left = hashlib.sha256(), piece.size
    for block in store().read(piece.key):
        found.update(block)
        if (left := left - len(block)) > 0 or found.hexdigest() == piece.digest:
            yield block
    if found.hexdigest() != piece.digest:
        raise Conflict(f"the file store's object {piece.key} is damaged")
