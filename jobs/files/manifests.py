"""Checks the manifests that are sent, and reads those that are stored."""

import hashlib
from collections.abc import Iterator
from pathlib import PurePosixPath

import msgspec

from gpubroker.errors import Conflict, InvalidInput, quoted
from gpubroker.protocol.files import LONGEST_PATH, File, Manifest, directories_above, stays_inside
from jobs.files.store import store
from jobs.models import FileSet, Piece

_LONGEST_NAME = 255


def check(manifest: Manifest) -> None:
    files, directories = set[str](), set[str]()
    for file in manifest.files:
        parts = _parts_of(file)
        name = "/".join(parts)
        if file.path.endswith("/"):
            directories.add(name)
        elif not parts or name in files:
            raise InvalidInput(f"{quoted(file.path)} names no file, or is there twice", "files")
        else:
            files.add(name)
    for name in files & (directories | directories_above(files | directories)):
        raise InvalidInput(f"{quoted(name)} is both a file and a directory", "files")
    sizes = {piece.digest: piece.size for piece in manifest.pieces}
    if any(sizes[piece.digest] != piece.size for piece in manifest.pieces):
        raise InvalidInput("one digest has two sizes", "pieces")
    if sum(piece.size for piece in manifest.pieces) != manifest.size:
        raise InvalidInput("the pieces do not add up to the size of the files", "pieces")


def _parts_of(file: File) -> tuple[str, ...]:
    parts = PurePosixPath(file.path).parts
    if not all(stays_inside(each) and "\0" not in each for each in (file.path, file.link or ".")):
        why = "would land outside the directory"
    elif len(file.path) > LONGEST_PATH or any(len(part) > _LONGEST_NAME for part in parts):
        why = "is too long a name for a file"
    elif file.size and (file.link or file.path.endswith("/")):
        why = "has a size, but is a directory or a link"
    else:
        return parts
    raise InvalidInput(f"{quoted(file.path)} {why}", "files")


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
