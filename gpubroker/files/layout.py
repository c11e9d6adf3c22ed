"""How files are cut into pieces."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpubroker.protocol.files import PIECE_BYTES, File

LARGE_BYTES = 1 << 20
_SMALL_FILES_IN_A_PIECE = 256  # on average


class Span(NamedTuple):
    """The part of one file that is in one piece."""

    file: int  # its position in the manifest
    offset: int
    size: int


def piece_sizes(files: Iterable[File]) -> Iterator[int]:
    """Large files get pieces of their own, and small ones share, to save requests.

    A shared piece ends after certain names, and not at a fixed size. So when one file grows,
    only its own piece changes, and the store still has all the others.
    """
    shared = 0
    for file in files:
        is_large = file.size >= LARGE_BYTES
        if shared and (is_large or shared + file.size > PIECE_BYTES):
            yield shared
            shared = 0
        if is_large:
            yield from (min(PIECE_BYTES, left) for left in range(file.size, 0, -PIECE_BYTES))
            continue
        shared += file.size
        if shared and zlib.crc32(file.path.encode()) % _SMALL_FILES_IN_A_PIECE == 0:
            yield shared
            shared = 0
    if shared:
        yield shared


def spans_by_piece(files: Sequence[File], sizes: Iterable[int]) -> Iterator[list[Span]]:
    index = offset = 0
    for left in sizes:
        spans = []
        while left:
            if size := min(left, files[index].size - offset):
                spans.append(Span(index, offset, size))
                offset, left = offset + size, left - size
            else:
                index, offset = index + 1, 0
        yield spans
