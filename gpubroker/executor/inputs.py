"""Puts a job's inputs and its checkpoint in its directory."""

import time
from dataclasses import dataclass, field
from posixpath import normpath

from gpubroker.errors import BrokerError, CannotStart
from gpubroker.executor.attempt_calls import AttemptCalls, insist
from gpubroker.executor.job_directory import JobDirectory
from gpubroker.files.cache import PieceCache
from gpubroker.files.receiving import Download
from gpubroker.files.remote import Progress
from gpubroker.files.source import Source
from gpubroker.protocol.files import Manifest, StartingFiles

_PATIENCE_S, _MOST_TRIES = 60, 10


@dataclass
class Inputs:
    """`keeps_own_checkpoint` is for a shared workdir, whose own may be the newer."""

    calls: AttemptCalls
    directory: JobDirectory
    progress: Progress
    cache: PieceCache | None = None
    keeps_own_checkpoint: bool = False
    remarks: list[str] = field(default_factory=list)
    _placed: set[str] = field(default_factory=set)

    def put_in_place(self) -> int:
        """Returns how many sets there were.

        It waits for the broker however long that takes, and for the store about ten minutes.
        """
        done = tries = 0
        while True:
            starting = insist(lambda: self.calls.get("inputs", list[StartingFiles]))
            try:
                for each in starting[done:]:
                    self._fetch(each)
                    done += 1
                return done
            except BrokerError as error:
                if (tries := tries + 1) == _MOST_TRIES:
                    raise CannotStart(f"its inputs could not be fetched: {error}") from None
                self.progress("Waiting", 0, 0)
                time.sleep(1)

    def _fetch(self, files: StartingFiles) -> None:
        remote = self.calls.files(self.progress, _PATIENCE_S)
        manifest = remote.persist(lambda: remote.call(Manifest, "GET", f"{files.id}/manifest"))
        if self.keeps_own_checkpoint:
            with Source(self.directory, [file.path for file in manifest.files]) as own:
                if not own.unreadable:
                    return
        # A checkpoint is used once, and what overfills the cache would only push out the rest.
        cache = self.cache if files.kind != "checkpoint" else None
        cache = cache if cache and cache.can_hold(manifest.size) else None
        Download(remote, files.id, manifest, self.directory, cache=cache).write_to(files.path)
        names = {normpath(f"{files.path}/{f.path}") for f in manifest.files if f.path[-1] != "/"}
        if files.kind != "checkpoint" and (twice := self._placed & names):
            more = f" and {len(twice) - 1:,} more" * (len(twice) > 1)
            self.remarks.append(f"inputs: two hold {min(twice)!r}{more}; the later one was used")
        self._placed |= names
