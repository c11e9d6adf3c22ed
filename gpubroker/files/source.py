"""Reads files that are about to be sent, and notices if one changes meanwhile."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

from gpubroker.errors import Refusal
from gpubroker.files.directory import Directory
from gpubroker.files.layout import LARGE_BYTES, Span
from gpubroker.protocol.files import BLOCK_BYTES, File

_MOST_KEPT_OPEN = 32


class FileChanged(Refusal):
    def __init__(self, name: str, why: str = "changed while it was being read") -> None:
        super().__init__(f"{name} {why}")
        self.name, self.why = name, why


class Version(NamedTuple):
    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, facts: os.stat_result) -> Self:
        return cls(facts.st_ino, facts.st_size, facts.st_mtime_ns)


class Source:
    """A context manager. It keeps some files open, so that renaming over one does no harm."""

    def __init__(self, directory: Directory, names: Sequence[str]) -> None:
        self.files: list[File] = []
        self.versions: dict[str, Version] = {}
        self.unreadable: dict[str, str] = {}  # why, by name
        self._directory, self._names = directory, names
        self._kept_open: dict[str, int] = {}

    def __enter__(self) -> Self:
        try:
            for name in self._names:
                self._add(name)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._kept_open:
            os.close(self._kept_open.popitem()[1])

    def blocks(self, files: Sequence[File], spans: Iterable[Span]) -> Iterator[bytes]:
        """The bytes of one piece. A block is given only if its file is as it was when opened."""
        pending: list[bytes] = []
        pending_bytes = 0
        for index, offset, size in spans:
            name, end = files[index].path, offset + size
            with self.opened(name) as descriptor:
                for start in range(offset, end, BLOCK_BYTES):
                    wanted = min(BLOCK_BYTES, end - start)
                    try:
                        pending.append(os.pread(descriptor, wanted, start))
                    except OSError as error:
                        raise FileChanged(name, f"cannot be read: {error.strerror}") from None
                    if len(pending[-1]) < wanted or self._differs(name, descriptor):
                        raise FileChanged(name)
                    if (pending_bytes := pending_bytes + wanted) >= BLOCK_BYTES:
                        yield b"".join(pending)
                        pending, pending_bytes = [], 0
        if pending:
            yield b"".join(pending)

    def has_changed(self, name: str) -> bool:
        try:
            with self.opened(name) as descriptor:
                return self._differs(name, descriptor)
        except FileChanged:
            return True

    @contextmanager
    def opened(self, name: str) -> Iterator[int]:
        if name in self._kept_open:
            yield self._kept_open[name]
            return
        try:
            descriptor = self._directory.open(name)
        except OSError as error:
            raise FileChanged(name, f"cannot be read: {error.strerror}") from None
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _differs(self, name: str, descriptor: int) -> bool:
        return Version.of(os.fstat(descriptor)) != self.versions[name]

    def _add(self, name: str) -> None:
        if name.encode(errors="replace").decode() != name:
            self.unreadable[ascii(name)] = "its name is not UTF-8"
            return
        try:
            descriptor = self._directory.open(name)
        except OSError as error:
            self.unreadable[name] = f"{error.strerror}"
            return
        facts = os.fstat(descriptor)
        if stat.S_ISREG(facts.st_mode):
            self.files.append(File(name, facts.st_size, bool(facts.st_mode & stat.S_IXUSR)))
            self.versions[name] = Version.of(facts)
        else:
            self.unreadable[name] = "it is not a plain file"
        is_worth_keeping = facts.st_size >= LARGE_BYTES or len(self._names) <= _MOST_KEPT_OPEN
        if is_worth_keeping and len(self._kept_open) < _MOST_KEPT_OPEN:
            self._kept_open[name] = descriptor
        else:
            os.close(descriptor)
