"""Child processes that are restarted if they die, and that do not outlive their parent."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpubroker.errors import Refusal

_PR_SET_PDEATHSIG = 1
_RESTART_PAUSE_S = 1
_STOP_WITHIN_S = 10
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


@dataclass
class Child:
    name: str
    command: Sequence[str | Path]
    log: Path
    env: Mapping[str, str] | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    options: Mapping[str, Any] = field(default_factory=dict)  # for Popen
    process: subprocess.Popen[bytes] | None = None
    _started_at: float = 0

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                start_new_session=True,  # so that Ctrl-C reaches only us, and we stop them in order
                preexec_fn=self._stop_with_parent,
                **self.options,
            )
        self._started_at = time.monotonic()

    def run(self) -> None:
        """For a command that ends."""
        self.start()
        assert self.process
        try:
            if self.process.wait():
                raise self.failure("failed")
        finally:
            self.stop()

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def revive(self) -> bool:
        if self.is_running or time.monotonic() - self._started_at < _RESTART_PAUSE_S:
            return False
        self._kill_leftovers()
        self.start()
        return True

    def ask_to_stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.send_signal(signal.SIGCONT)

    def stop(self, *, asked: bool = False) -> None:
        if not self.process:
            return
        if not asked:
            self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_WITHIN_S)
        self._kill_leftovers()
        self.process.wait()
        self.process = None

    def failure(self, what: str) -> Refusal:
        tail = self.log.read_text(errors="replace").splitlines()[-15:]
        return Refusal("\n".join([f"{self.name} {what}. The end of {self.log}:", *tail]))

    def _kill_leftovers(self) -> None:
        if self.process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def _stop_with_parent(self) -> None:
        if _prctl:
            _prctl(_PR_SET_PDEATHSIG, int(self.stop_signal))


def wait_until(
    is_ready: Callable[[], bool], children: Sequence[Child], within_s: float = 120
) -> None:
    """A child may fail a few times at first, while one from a stack that was killed exits."""
    deadline, failures = time.monotonic() + within_s, 0
    while not is_ready():
        for child in children:
            failures += child.revive()
            if failures > 5:
                raise child.failure("would not start")
        if time.monotonic() > deadline:
            raise children[0].failure(f"was not ready within {within_s} s")
        time.sleep(0.05)


def stop_together(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.stop(asked=True)
