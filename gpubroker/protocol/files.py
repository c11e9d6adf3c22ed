"""File sets: an upload, an attempt's outputs, or a checkpoint.

A set's files are laid end to end and cut into pieces, each known by its SHA-256 digest. A piece is
what is sent, checked, stored and cached, so a transfer resumes at the first missing piece.
"""

from collections.abc import Iterable
from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpubroker.decoding import Line, Moment

PIECE_BYTES = 8 << 20
BLOCK_BYTES = 1 << 20  # how much of a piece is in memory at once
MOST_FILES = 100_000
MOST_PIECES = 500_000
LINKS_AT_ONCE = 256
LONGEST_PATH = 4096

ResultKind = Literal["outputs", "checkpoint"]
# A checkpoint that may be half written is `cut_off`. It can be fetched, but no attempt gets it.
SentKind = Literal[ResultKind, "cut_off"]
Kind = Literal["upload", SentKind]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)")]


class File(Struct, frozen=True, omit_defaults=True, gc=False):
    """A path that ends in `/` is an empty directory. A `link` leads downwards, to a directory."""

    path: Annotated[str, Meta(max_length=LONGEST_PATH)]
    size: Annotated[int, Meta(ge=0, le=2**60)]
    executable: bool = False
    link: Annotated[str, Meta(max_length=1024)] = ""
    modified_ns: Annotated[int, Meta(ge=0, le=2**62)] = 0  # 0 leaves it as the time of arrival


class Piece(Struct, frozen=True, gc=False):
    digest: Digest
    size: Annotated[int, Meta(ge=1, le=PIECE_BYTES)]


class Manifest(Struct, frozen=True):
    """The files, end to end, hold the same bytes as the pieces, end to end."""

    files: Annotated[list[File], Meta(max_length=MOST_FILES)]
    pieces: Annotated[list[Piece], Meta(max_length=MOST_PIECES)]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def after(self, earlier: Manifest | None) -> Manifest:
        if not earlier:
            return self
        return Manifest(earlier.files + self.files, earlier.pieces + self.pieces)

    @property
    def file_count(self) -> int:
        return sum(not file.path.endswith("/") for file in self.files)


class Link(Struct):
    """Where to PUT or GET one piece, with these headers and no token. It lasts for an hour.

    A `url` that starts with `/` is on the broker. Any other leads straight to the file store.
    """

    digest: str
    url: str
    headers: dict[str, str] = {}

    @property
    def is_direct(self) -> bool:
        return not self.url.startswith("/")


class Transfer(Struct):
    """Send what is `missing`, and confirm. Repeat that until the set `is_stored`."""

    id: int
    is_stored: bool
    missing: list[Link]
    upload: str | None = None  # what a job calls it


class Room(Struct):
    """`free_bytes` is how much more can be stored. Null means no limit."""

    quota_bytes: int | None
    free_bytes: int | None


class FileSet(Struct):
    """`stored_at` is null until all of it has arrived."""

    id: int
    kind: Kind
    project: str
    owner: str
    name: str
    upload: str | None
    job: int | None
    attempt: int | None
    files: int
    size: int
    stored_at: datetime | None


class StartingFiles(Struct):
    """A file set that goes to `path` in the job's directory before the job starts."""

    id: int
    kind: Kind
    path: str


class HeldResults(Struct):
    """Results that could not be sent. They stay in `directory`, on the node, `until` then."""

    directory: Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*$")]
    reason: Line
    until: Moment


def stays_inside(relative_path: str) -> bool:
    path = PurePosixPath(relative_path)
    return bool(relative_path) and not path.is_absolute() and ".." not in path.parts


def directories_above(names: Iterable[str]) -> set[str]:
    found = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in found:
            found.add(name)
    return found


def size_in_words(size: int) -> str:
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size} B"
