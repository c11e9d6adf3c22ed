"""Writes a file set into a directory, checking each piece against its digest."""

import errno
import hashlib
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from functools import partial
from itertools import batched
from pathlib import Path

from msgspec.structs import replace

from gpubroker.errors import BrokerError, Unreachable, quoted, unknown
from gpubroker.files.cache import PieceCache
from gpubroker.files.directory import Directory
from gpubroker.files.layout import Span, spans_by_piece
from gpubroker.files.remote import Remote
from gpubroker.protocol.files import BLOCK_BYTES, LINKS_AT_ONCE, Link, Manifest, stays_inside

_MOST_MISMATCHES = 3


def fetch(
    remote: Remote, set_id: int, directory: Path, only: Sequence[str], *, overwrite: bool
) -> list[Path]:
    manifest = remote.call(Manifest, "GET", f"{set_id}/manifest")
    names = [file.path for file in manifest.files]
    chosen = sorted({n for each in only for n in _matching(each, names)} or range(len(names)))
    paths = [directory / names[n] for n in chosen if not names[n].endswith("/")]
    for taken in filter(os.path.lexists, () if overwrite else paths):
        raise FileExistsError(errno.EEXIST, "it exists; fetch elsewhere, or overwrite", f"{taken}")
    if chosen:
        Download(remote, set_id, manifest, Directory(directory), chosen).write_to()
    return paths


def _matching(pattern: str, names: list[str]) -> list[int]:
    """A real name such as run[1].txt is not a pattern."""
    plain = pattern.removeprefix("./").rstrip("/")
    found = [n for n, name in enumerate(names) if f"{name}/".startswith(f"{plain}/")]
    if found := found or [n for n, name in enumerate(names) if fnmatchcase(name, plain)]:
        return found
    raise unknown("file", pattern, names[:1000])


class Download:
    """`only` chooses files by their position in the manifest."""

    def __init__(
        self,
        remote: Remote,
        set_id: int,
        manifest: Manifest,
        directory: Directory,
        only: Collection[int] | None = None,
        cache: PieceCache | None = None,
    ) -> None:
        self._remote, self._id, self._files = remote, set_id, manifest.files
        self._directory, self._cache = directory, cache
        self._wanted = set(range(len(manifest.files)) if only is None else only)
        self._mismatches = Counter[str]()
        self._writing = threading.Lock()  # or threads would spin on the kernel's lock for the file
        # By digest. The same bytes may belong in several places.
        self._missing = defaultdict[str, list[list[Span]]](list)
        layout = spans_by_piece(manifest.files, (piece.size for piece in manifest.pieces))
        for piece, spans in zip(manifest.pieces, layout, strict=True):
            if any(span.file in self._wanted for span in spans):
                self._missing[piece.digest].append(spans)

    def write_to(self, path: str = ".") -> None:
        chosen = [(number, self._files[number]) for number in sorted(self._wanted)]
        for _, file in chosen:
            if not (stays_inside(file.path) and stays_inside(file.link or ".")):
                raise BrokerError(f"{quoted(file.path)} would land outside the directory")
        self._remote.begin("Fetching", sum(file.size for _, file in chosen))
        is_resumed = self._directory.prepare_drafts(self._id)
        if is_resumed or self._cache:
            take = partial(self._take_what_is_here, is_resumed=is_resumed)
            self._remote.in_parallel(take, list(self._missing), 2)
        for digests in batched(list(self._missing), LINKS_AT_ONCE, strict=False):
            self._remote.persist(partial(self._fetch_all, digests))
        placed = [(n, replace(file, path=f"{path}/{file.path}")) for n, file in chosen]
        self._directory.publish(self._id, placed)

    def _take_what_is_here(self, digest: str, *, is_resumed: bool) -> None:
        places = self._missing[digest]
        is_written = is_resumed and all(self._digest_of(spans) == digest for spans in places)
        if is_written or (self._cache and self._fill(digest, self._cache.read(digest))):
            self._note_done(digest)

    def _fetch_all(self, digests: Sequence[str]) -> None:
        wanted = {"digests": [digest for digest in digests if digest in self._missing]}
        links = self._remote.call(list[Link], "POST", f"{self._id}/links", wanted)
        self._remote.move_each(self._fetch, links)

    def _fetch(self, link: Link) -> None:
        if self._cache:
            with self._cache.turn_at(link.digest):
                is_whole = self._fill(link.digest, self._cache.read(link.digest))
                is_whole = is_whole or self._fill_through(self._cache, link)
        else:
            with self._remote.following("GET", link) as blocks:
                is_whole = self._fill(link.digest, blocks)
        if is_whole:
            self._note_done(link.digest)
            return
        self._mismatches[link.digest] += 1
        name = self._files[self._missing[link.digest][0][0].file].path
        kind = Unreachable if self._mismatches[link.digest] < _MOST_MISMATCHES else BrokerError
        raise kind(f"the stored copy of {quoted(name)} is damaged: its digest does not match")

    def _fill_through(self, cache: PieceCache, link: Link) -> bool:
        with (
            self._remote.following("GET", link) as blocks,
            closing(cache.keeping(link.digest, blocks)) as kept,
        ):
            return self._fill(link.digest, kept)

    def _fill(self, digest: str, blocks: Iterable[bytes]) -> bool:
        """Write a piece's bytes where they belong. Returns whether they were the right ones."""
        found, cursors = hashlib.sha256(), [spans[::-1] for spans in self._missing[digest]]
        for block in blocks:
            found.update(block)
            for remaining in cursors:
                self._write(memoryview(block), remaining)
        return found.hexdigest() == digest

    def _write(self, data: memoryview, remaining: list[Span]) -> None:
        """`remaining` is a stack of what has yet to be written."""
        spans, parts = [], []
        while data and remaining:
            file, offset, size = span = remaining.pop()
            if size > len(data):
                remaining.append(Span(file, offset + len(data), size - len(data)))
            if file in self._wanted:
                spans.append(span)
                parts.append(data[:size])
            data = data[size:]
        with self._writing:
            for (descriptor, (_, offset, _)), part in zip(self._drafts(spans), parts, strict=True):
                while part:
                    written = os.pwrite(descriptor, part, offset)
                    part, offset = part[written:], offset + written

    def _digest_of(self, spans: list[Span]) -> str:
        found = hashlib.sha256()
        for descriptor, (_, offset, size) in self._drafts(spans):
            for start in range(offset, offset + size, BLOCK_BYTES):
                found.update(os.pread(descriptor, min(BLOCK_BYTES, offset + size - start), start))
        return found.hexdigest()

    def _note_done(self, digest: str) -> None:
        spans = (span for place in self._missing.pop(digest) for span in place)
        self._remote.advance(sum(span.size for span in spans if span.file in self._wanted))

    def _drafts(self, spans: list[Span]) -> Iterator[tuple[int, Span]]:
        with closing(self._directory.opening_drafts(self._id, [s.file for s in spans])) as opening:
            for descriptor, span in zip(opening, spans, strict=True):
                if isinstance(descriptor, OSError):
                    raise descriptor
                yield descriptor, span
