"""Saves a job's checkpoint while it runs."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf

from msgspec.structs import replace

from gpubroker.executor.attempt_calls import AttemptCalls
from gpubroker.executor.job_directory import JobDirectory
from gpubroker.executor.wholeness import UnfinishedWrites, cut_short, is_log
from gpubroker.files import sending
from gpubroker.files.source import FileChanged, Source, Version
from gpubroker.protocol.files import MOST_FILES, File
from gpubroker.protocol.sync import JobToRun

_QUIET_S = 2  # a checkpoint that has not changed for this long is taken to be finished
_PATIENCE_S = 20
_TRIES_WHILE_WRITTEN = 3


def with_times(source: Source) -> list[File]:
    """Programs often find their latest save by its time."""
    times = (min(max(source.versions[file.path].modified_ns, 0), 2**62) for file in source.files)
    return [replace(f, modified_ns=time) for f, time in zip(source.files, times, strict=True)]


class _JobEnded(Exception):
    pass


class PeriodicSaver:
    """A context manager, which saves on its own thread. `trouble` says why it keeps failing."""

    def __init__(
        self,
        job: JobToRun,
        calls: AttemptCalls,
        open_directory: Callable[[], AbstractContextManager[JobDirectory]],
        unfinished: Callable[[], UnfinishedWrites],
    ) -> None:
        self.trouble = self._lacking = ""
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
        pause_s, failures = every_s, 0
        while not self._has_ended.wait(pause_s):
            try:
                with self._open_directory() as directory:
                    self._save(directory)
                self.trouble = self._lacking and f"its checkpoint lacks unreadable {self._lacking}"
                pause_s, failures = every_s, 0
            except _JobEnded:
                return
            except Exception as error:  # the job goes on, and so must the saving
                is_passing, failures = isinstance(error, FileChanged), failures + 1
                if failures >= _TRIES_WHILE_WRITTEN or not is_passing:
                    self.trouble = f"its checkpoint could not be saved while it ran: {error}"
                pause_s = min(every_s, 5 if is_passing else 60)

    def _save(self, directory: JobDirectory) -> None:
        names, _ = directory.matching(self._job.checkpoint, MOST_FILES + 1)
        with Source(directory, names, is_log) as source:
            if source.versions == self._saved or not source.files:
                return
            self._has_ended.wait(_QUIET_S)
            remote = self._calls.files(self._go_on, _PATIENCE_S)
            for name in source.unreadable.keys() - source.barred:
                raise FileChanged(name, f"cannot be read: {source.unreadable[name]}")
            now_there, _ = directory.matching(self._job.checkpoint, MOST_FILES + 1)
            changed = filter(source.has_changed, source.versions)
            for name in (*set(now_there).difference(names), *changed):
                raise FileChanged(name, "keeps changing")
            for name in cut_short(source, self._unfinished()):
                raise FileChanged(name, "is being written")
            manifest = sending.describe(remote, source, with_times(source), kind="checkpoint")
            sending.send(remote, source, manifest, kind="checkpoint")
            self._saved = source.versions
            self._lacking = ", ".join(source.barred[:3])

    def _go_on(self, *_: object) -> None:
        if self._has_ended.is_set():
            raise _JobEnded
