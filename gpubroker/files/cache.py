"""The pieces of recent inputs, kept on a node so that the next job need not fetch them."""

import os
import shutil
import sys
import threading
from collections import OrderedDict
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from uuid import uuid4
from weakref import WeakValueDictionary

from gpubroker.protocol.files import BLOCK_BYTES

_LEFT_FREE = 0.1  # of the disk, for the jobs


class CacheDirectory:
    """Drops the least recently used pieces to stay within its bound. Faults only cost a fetch."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        self.path, self.most_bytes, self._lock = path, most_bytes, threading.Lock()
        path.mkdir(0o700, exist_ok=True)
        found = sorted((each.stat().st_mtime, each.name) for each in os.scandir(path))
        self._sizes = OrderedDict((name, (path / name).stat().st_size) for _, name in found)
        self._locks = WeakValueDictionary[str, threading.Lock]()
        self._used = sum(self._sizes.values())
        self.make_room(0)

    def make_room(self, size: int) -> bool:
        with self._lock:
            while not (fits := self._has_room(size)) and self._sizes:
                name, freed = self._sizes.popitem(last=False)
                self._used -= freed
                (self.path / name).unlink(missing_ok=True)
        return fits

    def add(self, draft: Path, name: str) -> None:
        if self.make_room(size := draft.stat().st_size):
            with self._lock:
                draft.replace(self.path / name)
                self._used += size - self._sizes.pop(name, 0)
                self._sizes[name] = size

    def lock_for(self, name: str) -> threading.Lock:
        with self._lock:
            return self._locks.setdefault(name, threading.Lock())

    def touch(self, name: str) -> None:
        with self._lock:
            self._sizes.move_to_end(name)
        os.utime(self.path / name)

    def _has_room(self, size: int) -> bool:
        disk = shutil.disk_usage(self.path)
        return self._used + size <= self.most_bytes and disk.free > _LEFT_FREE * disk.total


class PieceCache:
    """One project's view of the directory. Whoever reads a piece checks its digest."""

    def __init__(self, directory: CacheDirectory, project_id: int) -> None:
        self._directory, self._prefix = directory, f"{project_id}-"

    def can_hold(self, size: int) -> bool:
        return size <= self._directory.most_bytes

    def turn_at(self, digest: str) -> threading.Lock:
        """Of jobs that start together, one fetches a piece and the others then find it here."""
        return self._directory.lock_for(self._prefix + digest)

    def read(self, digest: str) -> Iterator[bytes]:
        """Nothing, if the piece is not here."""
        with suppress(KeyError, OSError):
            self._directory.touch(self._prefix + digest)
            with (self._directory.path / (self._prefix + digest)).open("rb", 0) as file:
                yield from iter(partial(file.read, BLOCK_BYTES), b"")

    def keeping(self, digest: str, blocks: Iterable[bytes]) -> Generator[bytes]:
        """The same blocks, which are kept as they pass."""
        draft = self._directory.path / f"draft-{uuid4().hex}"
        try:
            for block in blocks:
                with suppress(OSError), draft.open("ab") as file:
                    file.write(block)
                yield block
            with suppress(OSError):
                _drop_from_memory(draft)
                self._directory.add(draft, self._prefix + digest)
        finally:
            draft.unlink(missing_ok=True)


def _drop_from_memory(path: Path) -> None:
    """The job has the same bytes in its own file, and the kernel need not keep them twice."""
    if sys.platform == "linux":
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
