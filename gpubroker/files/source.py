"""Reads files that are about to be sent, and notices if one changes meanwhile."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, Self

from gpubroker.errors import Refusal
from gpubroker.files.directory import Directory, Opening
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

    def __init__(
        self,
        directory: Directory,
        names: Sequence[str],
        may_grow: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self.files: list[File] = []
        self.versions: dict[str, Version] = {}
        self.unreadable: dict[str, str] = {}  # why, by name
        self.barred: list[str] = []  # those of them that trying again will not help
        self._directory, self._names, self._may_grow = directory, names, may_grow
        self._kept_open: dict[str, int] = {}

    def __enter__(self) -> Self:
        try:
            for name, descriptor in zip(self._names, self._opening(self._names), strict=True):
                self._add(name, descriptor)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._kept_open:
            os.close(self._kept_open.popitem()[1])

    def blocks(self, files: Sequence[File], spans: Sequence[Span]) -> Iterator[bytes]:
        """The bytes of one piece. A block is given only if its file is as it was when opened."""
        pending: list[bytes] = []
        pending_bytes, names = 0, [files[span.file].path for span in spans]
        with closing(self._opening(names)) as opening:
            for name, (_, offset, size), descriptor in zip(names, spans, opening, strict=True):
                for start in range(offset, offset + size, BLOCK_BYTES):
                    wanted = min(BLOCK_BYTES, offset + size - start)
                    pending.append(self._read(name, descriptor, wanted, start))
                    if (pending_bytes := pending_bytes + wanted) >= BLOCK_BYTES:
                        yield b"".join(pending)
                        pending, pending_bytes = [], 0
        if pending:
            yield b"".join(pending)

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Less than `size`, at the end of the file."""
        size = max(min(size, self.versions[name].size - offset), 0)
        with closing(self._opening([name])) as opening:
            return self._read(name, next(opening), size, offset)

    def has_changed(self, name: str) -> bool:
        with closing(self._opening([name])) as opening:
            return isinstance(opened := next(opening), OSError) or self._differs(name, opened)

    def _opening(self, names: Sequence[str]) -> Opening:
        kept = dict(self._kept_open)
        with closing(self._directory.opening([n for n in names if n not in kept])) as others:
            for name in names:
                yield kept[name] if name in kept else next(others)

    def _read(self, name: str, descriptor: int | OSError, size: int, offset: int) -> bytes:
        try:
            if isinstance(descriptor, OSError):
                raise descriptor
            data = os.pread(descriptor, size, offset)
        except OSError as error:
            raise FileChanged(name, f"cannot be read: {error.strerror}") from None
        if len(data) < size or self._differs(name, descriptor):
            raise FileChanged(name)
        return data

    def _differs(self, name: str, descriptor: int) -> bool:
        now, then = Version.of(os.fstat(descriptor)), self.versions[name]
        if now != then and self._may_grow(name):
            return now.inode != then.inode or now.size < then.size
        return now != then

    def _add(self, name: str, descriptor: int | OSError) -> None:
        if name.encode(errors="replace").decode() != name:
            self.unreadable[ascii(name)] = "its name is not UTF-8"
            self.barred.append(ascii(name))
        elif isinstance(descriptor, OSError):
            self.unreadable[name] = f"{descriptor.strerror}"
            self.barred += [name] * isinstance(descriptor, PermissionError)
        elif stat.S_ISDIR((facts := os.fstat(descriptor)).st_mode) and (
            link := self._directory.downward_link(name)
        ):
            self.files.append(File(name, 0, link=link))
            self.versions[name] = Version.of(facts)
        elif not stat.S_ISREG(facts.st_mode):
            self.unreadable[name] = "it is not a plain file"
        else:
            self.files.append(File(name, facts.st_size, bool(facts.st_mode & stat.S_IXUSR)))
            self.versions[name] = Version.of(facts)
            is_worth_keeping = facts.st_size >= LARGE_BYTES or len(self._names) <= _MOST_KEPT_OPEN
            if is_worth_keeping and len(self._kept_open) < _MOST_KEPT_OPEN:
                self._kept_open[name] = os.dup(descriptor)
