"""Tells a whole checkpoint from one that is half written, and saves it while the job runs."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf
from typing import NamedTuple

from gpubroker.executor.attempt_calls import AttemptCalls
from gpubroker.executor.job_directory import JobDirectory
from gpubroker.files import sending
from gpubroker.files.source import FileChanged, Source, Version
from gpubroker.protocol.files import MOST_FILES
from gpubroker.protocol.sync import JobToRun

logger = logging.getLogger(__name__)

_QUIET_S = 2  # a checkpoint that has not changed for this long is taken to be finished
_PATIENCE_S = 20


class UnfinishedWrites(NamedTuple):
    """What a job is in the middle of writing, or was when it was killed."""

    since: float = inf  # whatever changed from this time on
    inodes: list[int] = []

    def include_any_of(self, source: Source) -> bool:
        return any(
            each.modified_ns >= self.since * 1e9 or each.inode in self.inodes
            for each in source.versions.values()
        )


class _JobEnded(Exception):
    pass


class PeriodicSaver:
    """A context manager, which saves on a thread of its own. `trouble` is that of its last try."""

    def __init__(
        self,
        job: JobToRun,
        calls: AttemptCalls,
        open_directory: Callable[[], AbstractContextManager[JobDirectory]],
        unfinished: Callable[[], UnfinishedWrites],
    ) -> None:
        self.trouble = ""
        self._job, self._calls = job, calls
        self._open_directory, self._unfinished = open_directory, unfinished
        self._saved: dict[str, Version] = {}
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._save_until_the_end, daemon=True)

    def __enter__(self) -> None:
        if self._job.checkpoint_every_s:
            self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        if self._job.checkpoint_every_s:
            self._thread.join()

    def _save_until_the_end(self) -> None:
        every_s = self._job.checkpoint_every_s or inf
        pause_s = every_s
        while not self._has_ended.wait(pause_s):
            try:
                with self._open_directory() as directory:
                    self._save(directory)
                self.trouble, pause_s = "", every_s
            except _JobEnded:
                return
            except Exception as error:  # the job goes on, and so must the saving
                if self.trouble != f"{error}" and not isinstance(error, FileChanged):
                    logger.warning("job %s: its checkpoint was not saved: %s", self._job.id, error)
                self.trouble = f"{error}"
                pause_s = min(every_s, 5 if isinstance(error, FileChanged) else 60)

    def _save(self, directory: JobDirectory) -> None:
        names, _ = directory.matching(self._job.checkpoint, MOST_FILES + 1)
        with Source(directory, names) as source:
            if source.versions == self._saved or not names:
                return
            self._has_ended.wait(_QUIET_S)
            remote = self._calls.files(self._go_on, _PATIENCE_S)
            for name, why in source.unreadable.items():
                raise FileChanged(name, f"cannot be read: {why}")
            now_there, _ = directory.matching(self._job.checkpoint, MOST_FILES + 1)
            for name in (*set(now_there).difference(names), *filter(source.has_changed, names)):
                raise FileChanged(name, "keeps changing")
            if self._unfinished().include_any_of(source):
                raise FileChanged("the checkpoint", "is being written")
            manifest = sending.describe(remote, source, source.files, kind="checkpoint")
            sending.send(remote, source, manifest, kind="checkpoint")
            self._saved = source.versions

    def _go_on(self, *_: object) -> None:
        if self._has_ended.is_set():
            raise _JobEnded
