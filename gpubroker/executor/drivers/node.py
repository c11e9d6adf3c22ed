"""Runs attempts on this machine, each under a shim."""

import fcntl
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from math import inf

import msgspec
import psutil

from gpubroker.errors import CannotStart
from gpubroker.executor import accounts, containers, environment, log_ring, shim, write_watch
from gpubroker.executor.containers import Launch
from gpubroker.executor.hardware import Hardware
from gpubroker.executor.privileges import Account
from gpubroker.executor.state_dir import Folder
from gpubroker.executor.wholeness import UnfinishedWrites
from gpubroker.private_files import is_there
from gpubroker.protocol.images import runtimes_for
from gpubroker.protocol.sync import Observed, Status

logger = logging.getLogger(__name__)

# The parts of a lease after which a job is asked, and then forced, to stop.
_TERM_AT, _KILL_AT = 0.8, 0.95
_UNWRITTEN_S = 35  # how long Linux may keep a write in memory, where a power cut loses it


class NodeDriver:
    look_every_s = 0.05

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._shims: dict[int, subprocess.Popen[bytes]] = {}
        for inherited in psutil.Process().children():  # shims from before a restart in place
            threading.Thread(target=inherited.wait, daemon=True).start()

    def launch(self, folder: Folder, account: Account | None, secrets: dict[str, str]) -> None:
        launch, job = vars(self._launch_of(folder, account, secrets)), folder.job
        piped = {name: launch.pop(name) for name in ("secret_env", "secret_input")}
        launch |= {
            "directory": f"{folder.working_dir}",
            "walltime_s": job.walltime_s,
            "grace_s": job.grace_s,
            "umask": folder.umask,
            "has_secrets": bool(secrets),
            "has_results": bool(job.checkpoint or job.outputs),
        }
        shim.write(f"{folder.control / shim.LAUNCH}", launch)
        # The shim inherits the lock, which therefore shows whether it lives.
        with (folder.control / shim.OUTPUT).open("ab") as out:
            fcntl.flock(out, fcntl.LOCK_EX)
            self._shims[folder.attempt] = process = subprocess.Popen(
                [sys.executable, "-P", "-m", shim.__name__],
                cwd=folder.control,
                env={
                    name: value for name, value in os.environ.items() if name.startswith("PYTHON")
                },
                stdin=subprocess.PIPE if secrets else subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )
        if process.stdin:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(msgspec.json.encode(piped))

    def was_launched(self, folder: Folder) -> bool:
        return is_there(folder.control / shim.LAUNCH)

    def has_started(self, folder: Folder) -> bool:
        return is_there(folder.control / shim.STARTED)

    def unfinished_writes(self, folder: Folder) -> UnfinishedWrites:
        """Until the shim has seen the job end, it cannot vouch for changes since its last look."""
        unseen_since = inf
        if not is_there(folder.control / shim.RESULT):
            unseen_since = 0
            with suppress(FileNotFoundError):
                unseen_since = (folder.control / write_watch.ALIVE).stat().st_mtime
            unseen_since -= _UNWRITTEN_S * (unseen_since < psutil.boot_time())
        seen = UnfinishedWrites(*shim.read(f"{folder.control / shim.UNFINISHED}") or ())
        return seen._replace(since=min(seen.since, unseen_since))

    def status(self, folder: Folder) -> Status:
        if self._shim_lives(folder):
            return Status("running" if is_there(folder.control / shim.STARTED) else "queued")
        if process := self._shims.pop(folder.attempt, None):
            process.wait()
        if is_there(folder.control / shim.RESULT):
            with suppress(msgspec.DecodeError, OSError):
                result = (folder.control / shim.RESULT).read_bytes()
                return Status(
                    *msgspec.json.decode(result, type=tuple[Observed, int | None, str | None])
                )
            folder.unreadable.add(shim.RESULT)
        logger.warning(
            "attempt %s lost its shim: %s",
            folder.attempt,
            (folder.control / shim.OUTPUT).read_text(errors="replace")[-500:],
        )
        _kill_orphans(folder)
        return Status("stopped", None, "the node restarted, or the job's shim was killed")

    def stop(self, folder: Folder) -> None:
        (folder.control / shim.STOP).touch()

    def renew(self, folder: Folder, asked_at: float, lease_s: float) -> None:
        kill_at = asked_at + _KILL_AT * lease_s
        term_at = max(asked_at + _TERM_AT * lease_s, kill_at - folder.job.grace_s)
        shim.write(f"{folder.control / shim.LEASE}", [term_at, kill_at])

    def read_log(self, folder: Folder, offset: int) -> tuple[int, bytes]:
        return log_ring.read_log(f"{folder.control}", offset)

    def _shim_lives(self, folder: Folder) -> bool:
        with (folder.control / shim.OUTPUT).open("ab") as out:
            try:
                fcntl.flock(out, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _launch_of(
        self, folder: Folder, account: Account | None, secrets: dict[str, str]
    ) -> Launch:
        assignment, job = folder.assignment, folder.job
        gpus = self._hardware.chosen(assignment.gpus)
        variables = environment.job_variables(folder) | gpus.variables
        if assignment.share_mib and gpus.vram_mib:
            variables |= environment.share_variables(
                assignment.share_mib, assignment.gpu_count, gpus.vram_mib
            )
        host = environment.host_defaults(folder, account)
        secrets = environment.secret_variables(secrets, variables)
        if job.image is None:
            return Launch(job.command, host | variables, account, secret_env=secrets)
        usable = [name for name in runtimes_for(job.image) if name in self._hardware.runtimes]
        if not usable:
            raise CannotStart("this node has no container runtime for the image")
        if usable[0] != "apptainer":
            return containers.engine(usable[0], folder, variables, secrets, gpus.vendor, account)
        if account:
            accounts.register(account)
        command, passed_on = containers.apptainer(folder, gpus.vendor), containers.through_apptainer
        return Launch(command, host | passed_on(variables), account, secret_env=passed_on(secrets))


def _kill_orphans(folder: Folder) -> None:
    """Process ids are reused, so a job's processes are known by their start or environment."""
    launch = shim.read(f"{folder.control / shim.LAUNCH}")
    if not launch:
        return
    if launch["remove_command"]:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(launch["remove_command"], capture_output=True, timeout=60)
    started = shim.read(f"{folder.control / shim.STARTED}")

    def is_the_jobs(process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            if process.status() == psutil.STATUS_ZOMBIE:
                return False
            if (
                started
                and process.pid == started["pid"]
                and abs(process.create_time() - started["at"]) < 2
            ):
                return True
            return process.environ().get("TMPDIR") == f"{folder.scratch / 'tmp'}"
        return False

    while orphans := list(filter(is_the_jobs, psutil.process_iter())):
        for process in orphans:
            with suppress(psutil.Error):
                for each in [*process.children(recursive=True), process]:
                    with suppress(psutil.Error):
                        each.kill()
        time.sleep(0.05)
