"""The file store: a directory, or a bucket of an S3-compatible service."""

import hashlib
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import IO

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage

from gpubroker.errors import InvalidInput, NoRoom, NotYet
lazy from jobs.files.buckets import BucketStore  # boto3 is slow to load

logger = logging.getLogger(__name__)

LINKS_LAST_S = 3600
SERVED_BYTES = 256 << 10  # the web server queues several such blocks for each client
BACKUP_LOCK = 0x6770_7563  # in PostgreSQL. While a backup holds it, no object is deleted.

_MARKER = "gpubroker-store"
_LEFT_FREE, _MOST_LEFT_FREE_BYTES = 0.05, 5 << 30  # PostgreSQL may be on the same disk
_DRAFTS_KEPT_S = 86_400

_writing = threading.Lock()  # so that transfers take one core of a web process, and calls the rest
_syncing = threading.Lock()  # or PostgreSQL's commits would queue behind many pieces on the disk


class Store:
    """An object is either absent or whole. A fault of the store is raised as `NotYet`."""

    storage: Storage
    faults: tuple[type[Exception], ...] = (OSError,)
    drafts: Path | None = None  # where bytes wait until they have been checked
    _is_marked = False

    def sizes(self, keys: Sequence[str]) -> list[int | None]:
        """None for an object that is not there."""
        return list(map(self.size, keys))

    def size(self, key: str) -> int | None:
        with self.answering(), suppress(FileNotFoundError):
            return self.storage.size(key)
        return None

    def read(self, key: str) -> Iterator[bytes]:
        with self.answering(), self.storage.open(key) as file:
            yield from iter(partial(file.read, SERVED_BYTES), b"")

    def write(self, key: str, digest: str, blocks: Iterable[bytes]) -> None:
        found = hashlib.sha256()
        self.check_free()
        with self.answering(), self.draft() as draft:
            for block in blocks:
                with _writing:
                    found.update(block)
                    draft.write(block)
            if found.hexdigest() != digest:
                raise InvalidInput("the bytes do not match their digest, so they were not stored")
            draft.flush()
            self._keep(key, draft)

    def delete(self, key: str) -> None:
        with self.answering():
            self.storage.delete(key)

    def direct_link(
        self, method: str, key: str, digest: str, size: int
    ) -> tuple[str, dict[str, str]] | None:
        """An address and headers, if clients can reach the store by themselves."""
        return None

    def free_bytes(self) -> int | None:
        return None

    def check_free(self) -> None:
        """Transfers that each fitted when they began may not fit together."""
        if self.free_bytes() == 0:
            raise NoRoom("the file store's disk is nearly full")

    def tidy(self) -> None:
        """Remove what a crash left."""

    def mark(self) -> None:
        """Set-up does this. See `check_mark`."""
        if self.size(_MARKER) is None:
            self.write(_MARKER, hashlib.sha256(b"1\n").hexdigest(), [b"1\n"])

    def check_mark(self) -> None:
        """Files must not go to a directory that only this process sees, as on a lost mount."""
        self._is_marked = self._is_marked or self.size(_MARKER) is not None
        if not self._is_marked:
            raise NotYet(
                "this web server does not see the file store that `gpubroker server setup` "
                "prepared; its operator should check GPUBROKER_FILE_STORE"
            )

    @contextmanager
    def draft(self) -> Iterator[IO[bytes]]:
        with tempfile.NamedTemporaryFile(dir=self.drafts, delete=False) as draft:
            try:
                yield draft
            finally:
                Path(draft.name).unlink(missing_ok=True)

    @contextmanager
    def answering(self) -> Iterator[None]:
        try:
            yield
        except self.faults as error:
            logger.warning("The file store failed: %s", error)
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise NotYet(f"the file store failed ({cause})") from error

    def _keep(self, key: str, draft: IO[bytes]) -> None:
        self.storage.save(key, File(draft))


class _Draft(File):  # type: ignore[type-arg]
    def temporary_file_path(self) -> str:
        """Django moves a file that has this, where it would copy any other."""
        return f"{self.name}"


class DirectoryStore(Store):
    drafts: Path

    def __init__(self, root: Path) -> None:
        self._root, self.drafts = root, root / "drafts"
        self.storage = FileSystemStorage(
            root,
            file_permissions_mode=0o600,
            directory_permissions_mode=0o700,
            allow_overwrite=True,
        )

    def free_bytes(self) -> int:
        with self.answering():
            disk = shutil.disk_usage(self._root)
        return max(disk.free - min(int(_LEFT_FREE * disk.total), _MOST_LEFT_FREE_BYTES), 0)

    def tidy(self) -> None:
        for draft in self.drafts.glob("*"):
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - _DRAFTS_KEPT_S:
                    draft.unlink()

    def mark(self) -> None:
        with self.answering():
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            self.drafts.mkdir(0o700, exist_ok=True)
        super().mark()

    def _keep(self, key: str, draft: IO[bytes]) -> None:
        """A node deletes its copy on our word, so the bytes and the name must be on disk."""
        with _syncing:
            os.fsync(draft)
        self.storage.save(key, _Draft(draft))
        directory = os.open((self._root / key).parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def piece_key(project_id: int, digest: str, suffix: str) -> str:
    return f"{project_id}/{digest[:2]}/{digest}.{suffix}"


def store_at(location: str) -> Store:
    if location.startswith("s3://"):
        return BucketStore(location)
    if "://" in location:
        raise InvalidInput("give a directory, or an s3:// address", "GPUBROKER_FILE_STORE")
    return DirectoryStore(Path(location).absolute())


_shared_store_at = cache(store_at)


def store() -> Store:
    """The broker's own."""
    found = _shared_store_at(settings.FILE_STORE)
    found.check_mark()
    return found


def mark_store(**_: object) -> None:
    _shared_store_at(settings.FILE_STORE).mark()
