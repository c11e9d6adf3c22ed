"""The shim's record of what its job is writing, so that a save that is cut off can be known."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

lazy import psutil

ALIVE = "alive"  # has the time of the last look

_WRITING_WITHIN_S = 60  # a file that is open, and has not changed for this long, is only left open


class WriteWatch:
    """It saves the fields of `UnfinishedWrites`.

    With nowhere to `save` them it does nothing, as for a job that returns no files.
    """

    def __init__(self, save: Callable[[object], None] | None) -> None:
        self._save, self._due_at = save, time.monotonic() + 1
        self._since, self._inodes = inf, list[int]()
        self._has_looked = False

    def look_if_due(self) -> None:
        if time.monotonic() >= self._due_at:
            began = time.process_time()
            self.look()
            pause_s = 100 * (time.process_time() - began)  # so that looking takes 1% of a core
            self._due_at = time.monotonic() + (max(pause_s, 1) if self._has_looked else 1)
            self._has_looked = True  # the first look also loads psutil

    def look(self) -> None:
        if self._save:
            began = time.time()
            self._note(self._since, _being_written())
            with suppress(OSError), open(ALIVE, "w"):
                os.utime(ALIVE, (began, began))

    def note_term(self) -> None:
        """If the job has to be killed, whatever it changes from now on is a half-made save."""
        self.look()
        self._note(time.time() - 0.01, self._inodes)  # files get their times from a coarser clock

    def note_sudden_death(self) -> None:
        """It had no time to start a save, so only the files that it had open are in doubt."""
        self._note(inf, self._inodes)

    def note_own_exit(self) -> None:
        """A file that was open at TERM, was given up if nothing has been saved since."""
        self._note(inf, self._inodes if self._since < inf else [], self._since)

    def _note(self, since: float, inodes: list[int], finished_after: float = inf) -> None:
        if self._save and (since, inodes) != (self._since, self._inodes):
            self._since, self._inodes = since, inodes
            with suppress(OSError):
                self._save([since, inodes, finished_after])


def _being_written() -> list[int]:
    inodes = set()
    for process in psutil.Process().children(recursive=True) if sys.platform == "linux" else ():
        with suppress(psutil.Error):
            for file in process.open_files():
                with suppress(OSError):
                    facts = os.stat(f"/proc/{process.pid}/fd/{file.fd}")
                    if file.mode != "r" and time.time() - facts.st_mtime < _WRITING_WITHIN_S:
                        inodes.add(facts.st_ino)
    return sorted(inodes)
