"""A file set as one zip archive, for callers that have no client of ours."""

import errno
import hashlib
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO, FileIO
from pathlib import PurePosixPath
from typing import IO

from gpubroker.errors import InvalidInput, quoted
from gpubroker.files.layout import piece_sizes
from gpubroker.protocol.files import BLOCK_BYTES, MOST_FILES, File, Manifest, Piece

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)
_ALWAYS_UNPACKED_BYTES, _MOST_EXPANSION = 512 << 20, 100
_MOST_LISTING_BYTES = 32 << 20


class ArchiveFile(BufferedReader):
    """zipfile reads an archive's whole listing in one call, and then needs ten times as much."""

    def __init__(self, name: str) -> None:
        super().__init__(FileIO(name))

    def read(self, size: int | None = -1) -> bytes:
        if (size or 0) > _MOST_LISTING_BYTES:
            raise _too_many_files()
        return super().read(size)


class Archive:
    """Checks that the archive is whole, and holds only plain files."""

    def __init__(self, file: IO[bytes]) -> None:
        with _reading():
            self._zip = zipfile.ZipFile(file)
        # As when it is unpacked, the last of a name wins.
        members = {PurePosixPath(each.filename): each for each in self._zip.infolist()}
        self._members = list(members.values())
        if len(members) > MOST_FILES:
            raise _too_many_files()
        self.files = list(map(_as_file, self._members))
        self.size = sum(each.size for each in self.files)
        if self.size > max(_ALWAYS_UNPACKED_BYTES, _MOST_EXPANSION * file.seek(0, 2)):
            raise InvalidInput(
                f"the archive unpacks to more than {_ALWAYS_UNPACKED_BYTES >> 20} MiB, and to more "
                f"than {_MOST_EXPANSION} times its size; send it with less compression"
            )

    def manifest(self) -> Manifest:
        pieces = []
        for size, blocks in self.pieces():
            digest = hashlib.sha256()
            for block in blocks:
                digest.update(block)
            pieces.append(Piece(digest.hexdigest(), size))
        return Manifest(self.files, pieces)

    def pieces(self) -> Iterator[tuple[int, Iterator[bytes]]]:
        """Each one's size and blocks."""
        content = _Tape(self._content())
        for size in piece_sizes(self.files):
            yield size, (blocks := content.take(size))
            for _ in blocks:  # whatever the caller did not read
                pass

    def _content(self) -> Iterator[bytes]:
        for member, file in zip(self._members, self.files, strict=True):
            with _reading(), self._zip.open(member) as opened:
                for left in range(file.size, 0, -BLOCK_BYTES):
                    if len(block := opened.read(BLOCK_BYTES)) < min(left, BLOCK_BYTES):
                        raise InvalidInput(f"{quoted(member.filename)} is damaged")
                    yield block


class _Tape:
    """Blocks, to be taken in other sizes than they come in."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks, self._current = iter(blocks), BytesIO()

    def take(self, size: int) -> Iterator[bytes]:
        while size:
            if block := self._current.read(size):
                size -= len(block)
                yield block
            else:
                self._current = BytesIO(next(self._blocks))


class _Outbox(list[bytes]):
    """What zipfile has written, until it is passed on."""

    def write(self, data: bytes) -> int:
        self.append(data)
        return len(data)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def take(self) -> bytes:
        data = b"".join(self)
        self.clear()
        return data


def zipped(files: Iterable[File], content: Iterable[bytes]) -> Iterator[bytes]:
    """If the content fails, the archive gets no ending, and so no reader will take it as whole."""
    outbox, tape = _Outbox(), _Tape(content)
    archive = zipfile.ZipFile(outbox, "w")
    for file in files:
        member = zipfile.ZipInfo(file.path)
        kind = stat.S_IFLNK if file.link else stat.S_IFDIR if member.is_dir() else stat.S_IFREG
        mode = 0o755 if file.executable or member.is_dir() else 0o644
        member.file_size, member.external_attr = file.size, (kind | mode) << 16
        with archive.open(member, "w") as opened:
            opened.write(file.link.encode())
            for block in tape.take(file.size):
                opened.write(block)
                yield outbox.take()
    archive.close()
    yield outbox.take()


def _as_file(member: zipfile.ZipInfo) -> File:
    name, mode = quoted(member.filename), member.external_attr >> 16
    if stat.S_IFMT(mode) not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise InvalidInput(f"{name} is a link or device, not a plain file")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # Python expands the other methods without a bound on memory.
        raise InvalidInput(f"{name} is compressed by something other than deflate")
    if member.filename.endswith("/"):
        return File(member.filename, 0)
    return File(member.filename, member.file_size, bool(mode & stat.S_IXUSR))


def _too_many_files() -> InvalidInput:
    return InvalidInput(f"the archive passes the limit of {MOST_FILES:,} files")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except InvalidInput:
        raise
    except _DAMAGE as error:
        raise InvalidInput(f"not a whole zip archive: {error}") from None
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise InvalidInput("not a whole zip archive: its start is missing") from None
