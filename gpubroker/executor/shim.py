"""The shim runs one job and sees it to its end, whether or not the agent lives.

It enforces the wall time and the lease itself, so a dead or frozen agent leaves nothing running
that the broker might place again. It and the agent talk through the files named here. One starts
for every job, so it imports little.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

lazy import psutil

from gpubroker.executor.log_ring import LogWriter
from gpubroker.executor.privileges import Account, become
from gpubroker.executor.write_watch import WriteWatch

LAUNCH, LEASE, STOP, STARTED, RESULT = (
    "launch.json",
    "lease.json",
    "stop",
    "started.json",
    "result.json",
)
OUTPUT = "keeper.out"  # the shim's own, which it holds locked
UNFINISHED = "unfinished.json"  # what `WriteWatch` saves

_PR_SET_CHILD_SUBREAPER = 36
_LOOK_EVERY_S = 0.1
_OLD_GRACE_S = 10  # for an agent of release 0.1.0, which gives none
_DIED_AT_ONCE_S = 1


def clock() -> float:
    """The same in every process, unmoved by setting the time, and running through a suspend."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def write(path: str, value: object) -> None:
    with open(f"{path}.draft", "w") as file:
        json.dump(value, file)
    os.replace(f"{path}.draft", path)


def read(path: str) -> Any:
    """None if it has not been written, or was lost in a power cut."""
    with suppress(FileNotFoundError, ValueError), open(path) as file:
        return json.load(file)
    return None


class Shim:
    def __init__(self, launch: dict[str, Any]) -> None:
        self._launch, self._log = launch, LogWriter(".")
        self._told_to_stop = False
        self._exit_code: int | None = None
        self._writes = WriteWatch(partial(write, UNFINISHED) if launch.get("has_results") else None)

    def run(self) -> list[object]:
        signal.signal(signal.SIGTERM, self._stop)
        if early := self._reason_to_stop(inf):
            return [early[0], None, early[1]]
        try:
            secrets = json.load(sys.stdin.buffer) if self._launch.get("has_secrets") else {}
        except ValueError:
            return ["stopped", None, "the agent went before it had passed on the secrets"]
        try:
            self._job = self._spawn(**secrets)
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            # A directory of PATH that is closed to the job would hide that nothing was found.
            directories = os.get_exec_path(self._launch["env"])
            exists = "/" in error.filename or any(
                os.path.exists(f"{each}/{error.filename}") for each in directories
            )
            is_missing = isinstance(error, FileNotFoundError) or not exists
            cause = f"{error.filename}: {'not found' if is_missing else error.strerror}"
            self._log.write(f"gpubroker: {cause}\n".encode())
            return ["failed", 127 if is_missing else 126, cause]
        except subprocess.SubprocessError:
            return [
                "start_failed",
                None,
                f"the job's account cannot enter {self._launch['directory']}",
            ]
        except OSError as error:
            return ["failed", 126, f"{error}"]
        write(STARTED, {"pid": self._job.pid, "at": time.time()})

        overdue_at, stopped = clock() + (self._launch["walltime_s"] or inf), None
        try:
            while self._reap() and self._exit_code is None and not stopped:
                self._pump(_LOOK_EVERY_S)
                self._writes.look_if_due()
                stopped = self._reason_to_stop(overdue_at)
        finally:
            self._end_all()
        if stopped and not (self._exit_code == 0 and self._ended_unasked):
            return [stopped[0], self._exit_code, stopped[1]]
        return ["failed" if self._exit_code else "succeeded", self._exit_code, None]

    def _spawn(
        self, secret_env: dict[str, str] | None = None, secret_input: str = ""
    ) -> subprocess.Popen[bytes]:
        launch = self._launch

        def enter() -> None:
            become(launch["account"] and Account(*launch["account"]))
            os.chdir(launch["directory"])  # only now, so that it takes the job's own rights

        self._output, for_the_job = os.pipe()
        if launch["account"]:  # or the job could not open /dev/stdout
            os.fchown(for_the_job, Account(*launch["account"]).uid, -1)
        try:
            job = subprocess.Popen(
                launch["command"],
                env=launch["env"] | (secret_env or {}),
                stdin=subprocess.PIPE if secret_input else subprocess.DEVNULL,
                stdout=for_the_job,
                stderr=for_the_job,
                start_new_session=True,
                umask=launch["umask"],
                preexec_fn=enter,
            )
        finally:
            os.close(for_the_job)
        if job.stdin:  # a container engine's, which reads it at once
            with suppress(BrokenPipeError), job.stdin:
                job.stdin.write(secret_input.encode())
        return job

    def _stop(self, *_: object) -> None:
        self._told_to_stop = True

    def _reason_to_stop(self, overdue_at: float) -> tuple[str, str] | None:
        if self._told_to_stop or os.path.exists(STOP):
            return "stopped", "on request"
        if clock() >= overdue_at:
            return "timed_out", "its wall time ran out"
        if clock() >= (read(LEASE) or [0])[0]:
            return "stopped", "its lease could not be renewed"
        return None

    def _pump(self, wait_s: float) -> bool:
        """Whether there was output."""
        if not select.select([self._output], [], [], wait_s)[0]:
            return False
        if data := os.read(self._output, 1 << 16):
            self._log.write(data)
        else:
            time.sleep(min(wait_s, 0.01))  # the pipe is closed, and the exit is probably near
        return bool(data)

    def _reap(self) -> bool:
        """Whether any of the job's processes is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._job.pid:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self._job.returncode = self._exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def _end_all(self) -> None:
        self._reap()
        self._ended_unasked = self._exit_code is not None
        asked_at, grace_s = clock(), self._launch.get("grace_s", _OLD_GRACE_S)
        kill_at = min(asked_at + grace_s, (read(LEASE) or [0, 0])[1])
        if not self._ended_unasked:
            self._writes.note_term()
        self._signal_all(signal.SIGTERM)
        while self._reap() and clock() < kill_at:
            self._pump(0.02)
        was_sudden = self._ended_unasked or clock() - asked_at < _DIED_AT_ONCE_S
        if self._reap() and not self._ended_unasked:
            self._writes.look()
        elif (self._exit_code or 0) > 128 and was_sudden:  # of a signal
            self._writes.note_sudden_death()
        else:
            self._writes.note_own_exit()
        if command := self._launch["remove_command"]:
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, env=self._launch["env"], capture_output=True, timeout=60)
        # A process stuck in the driver still has the GPU, so the job is not over until it goes.
        while self._reap():
            self._signal_all(signal.SIGKILL)
            self._pump(0.02)
        while self._pump(0):
            pass

    def _signal_all(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._job.pid, number)
        if not self._reap():
            return
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) != self._job.pid:
                    process.send_signal(number)


def main() -> None:
    """The working directory is the attempt's folder."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a job's daemons then stay ours
    write(RESULT, Shim(read(LAUNCH)).run())


if __name__ == "__main__":
    main()
