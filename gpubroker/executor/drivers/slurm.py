"""Runs attempts in Slurm.

PSI/J submits, cancels and lists. How a job is doing is read from files that its script writes,
because PSI/J calls every job failed when `squeue` fails three times, though they run on.
"""

import logging
import math
import re
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import psij
from msgspec.structs import replace
from psij.executors.batch.slurm import SlurmExecutorConfig

from gpubroker.errors import CannotStart, InvalidInput
from gpubroker.executor import containers, environment, log_ring
from gpubroker.executor.accounts import name_of
from gpubroker.executor.drivers.slurm_script import as_exports, script_for
from gpubroker.executor.privileges import Account
from gpubroker.executor.state_dir import VARIABLES, Folder, text_of
from gpubroker.executor.wholeness import UnfinishedWrites
from gpubroker.private_files import is_there, write_private
from gpubroker.protocol.sync import Status

logger = logging.getLogger(__name__)

_LISTED_EVERY_S = 15
_FILES_SETTLE_S = 60  # NFS may take this long to show what another machine wrote
_WINDING_DOWN_S = 3
_RETRY_AFTER_S = 5
_PSIJ_FILES_KEPT_S = 3600
_PASSING_TROUBLE = re.compile(r"Unable to contact|timed out|temporarily|MaxSubmit|standby mode")
_TERM_LAG_S = 1  # the job may hear of TERM this much sooner than the script


class SlurmDriver:
    look_every_s = 0.5

    def __init__(
        self, work_dir: Path, partition: str | None, account: str | None, vendor: str
    ) -> None:
        if not shutil.which("sbatch"):
            raise InvalidInput("sbatch is not on the PATH; run this where Slurm takes jobs")
        config = SlurmExecutorConfig(work_directory=work_dir, queue_polling_interval=300)
        self._slurm = psij.JobExecutor.get_instance("slurm", config=config)
        logging.getLogger("psij").setLevel(logging.ERROR)
        self._partition, self._account, self._vendor = partition, account, vendor
        self._work_dir = work_dir
        self._one_command = threading.Lock()
        self._listed: set[str] | None = None
        self._listed_at = -math.inf
        self._missing_since: dict[str, float] = {}

    def launch(self, folder: Folder, account: Account | None, secrets: dict[str, str]) -> None:
        script, (command, variables) = (
            folder.control / "run.sh",
            self._command_of(folder, account, secrets),
        )
        write_private(folder.control / VARIABLES, as_exports(variables))
        write_private(script, script_for(folder, account, command))
        while not is_there(folder.control / "stop"):
            job = psij.Job(self._spec(folder, script))
            try:
                with self._one_command:
                    self._slurm.submit(job)
            except psij.SubmitException as error:
                if not _PASSING_TROUBLE.search(f"{error}"):
                    _claim(folder.control)
                    raise CannotStart(f"{error}") from None
                logger.warning("%s; trying again", f"{error}".strip())
                time.sleep(_RETRY_AFTER_S)
            else:
                write_private(folder.control / "submitted", f"{job.native_id}")
                return

    def was_launched(self, folder: Folder) -> bool:
        return is_there(folder.control / "run.sh")

    def has_started(self, folder: Folder) -> bool:
        return is_there(folder.control / "started")

    def unfinished_writes(self, folder: Folder) -> UnfinishedWrites:
        """The script makes this file at TERM, and removes it if the job ends by itself."""
        with suppress(FileNotFoundError):
            return UnfinishedWrites((folder.control / "saving").stat().st_mtime - _TERM_LAG_S)
        return UnfinishedWrites()

    def status(self, folder: Folder) -> Status:
        native_id = text_of(folder.control / "claim/id") or text_of(folder.control / "submitted")
        status = _ended(folder) or self._follow(folder, native_id)
        return replace(status, batch_id=native_id or None)

    def _follow(self, folder: Folder, native_id: str) -> Status:
        control = folder.control
        if _is_due_for_scancel(folder) or not native_id:
            never_ran = _claim(control)
            if native_id and self._cancel(native_id):
                (control / "cancelled").touch()
            if never_ran:
                return Status(
                    "stopped", None, "on request" if native_id else "the gateway restarted"
                )
        elif _age_s(control / "cancelled") > _FILES_SETTLE_S or self._has_left(native_id):
            hint = "" if is_there(control / "claim") else f"; can its node see {control.parent}?"
            return Status("stopped", None, f"Slurm job {native_id} ended without a result{hint}")
        return Status("running" if is_there(control / "started") else "queued")

    def stop(self, folder: Folder) -> None:
        with suppress(FileExistsError):  # its time says how long the job has had
            (folder.control / "stop").touch(exist_ok=False)

    def renew(self, folder: Folder, asked_at: float, lease_s: float) -> None:
        """Nothing to do: when a gateway's lease lapses, the broker only flags the attempt."""

    def read_log(self, folder: Folder, offset: int) -> tuple[int, bytes]:
        log_ring.trim(f"{folder.control}")
        return log_ring.read_log(f"{folder.control}", offset)

    def _command_of(
        self, folder: Folder, account: Account | None, secrets: dict[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """With its variables."""
        assignment, job = folder.assignment, folder.job
        command, variables = job.command, environment.job_variables(folder)
        if not assignment.gpu_count:
            variables |= dict.fromkeys(environment.GPU_VARIABLES, "")
        variables |= environment.secret_variables(secrets, variables)
        if job.image and account and not name_of(account.uid):
            raise CannotStart(
                f"Apptainer needs a named account; give {job.project} one with --run-as"
            )
        if job.image:
            command = containers.apptainer(folder, self._vendor if assignment.gpu_count else None)
            variables = containers.through_apptainer(variables)
        return command, environment.host_defaults(folder, account) | variables

    def _spec(self, folder: Folder, script: Path) -> psij.JobSpec:
        """Only numbers and our own paths go into PSI/J's script."""
        assignment, job = folder.assignment, folder.job
        attributes = psij.JobAttributes(queue_name=self._partition, account=self._account)
        # None takes the partition's limit, where PSI/J's default would be ten minutes.
        attributes.duration = job.walltime_s and timedelta(seconds=job.walltime_s)  # type: ignore[assignment]
        attributes.set_custom_attribute("slurm.job-name", f"gpubroker-{job.id}")
        if assignment.gpu_count:
            attributes.set_custom_attribute("slurm.gres", f"gpu:{assignment.gpu_count}")
        resources = psij.ResourceSpecV1(
            node_count=1,
            cpu_cores_per_process=math.ceil(job.cpus) if job.cpus else None,
            memory=job.memory_mib << 20 if job.memory_mib else None,
        )
        return psij.JobSpec(
            executable="/bin/bash",
            arguments=[f"{script}"],
            directory=folder.control,
            resources=resources,
            attributes=attributes,
        )

    def _cancel(self, native_id: str) -> bool:
        job = psij.Job()
        try:
            with self._one_command:
                self._slurm.attach(job, native_id)
                self._slurm.cancel(job)
        except psij.SubmitException as error:
            logger.warning("could not cancel Slurm job %s: %s", native_id, error)
            time.sleep(5)
            return False
        return True

    def _has_left(self, native_id: str) -> bool:
        with self._one_command:
            now = time.monotonic()
            if now - self._listed_at > _LISTED_EVERY_S:
                self._listed, self._listed_at = self._list(), now
            if self._listed is None or native_id in self._listed:
                self._missing_since.pop(native_id, None)
                return False
            return now - self._missing_since.setdefault(native_id, now) > _FILES_SETTLE_S

    def _list(self) -> set[str] | None:
        for leftover in self._work_dir.glob("slurm/*.*"):
            if _age_s(leftover) > _PSIJ_FILES_KEPT_S:
                leftover.unlink(missing_ok=True)
        try:
            return set(self._slurm.list())
        except subprocess.CalledProcessError as error:
            logger.warning("squeue failed: %s", error.output)
            return None


def _is_due_for_scancel(folder: Folder) -> bool:
    """A script that is `watching` stops its job by itself, unless something has gone wrong."""
    stop = folder.control / "stop"
    if not is_there(stop) or is_there(folder.control / "cancelled"):
        return False
    is_watching = is_there(folder.control / "watching")
    return not is_watching or _age_s(stop) > folder.job.grace_s + _FILES_SETTLE_S


def _claim(control: Path) -> bool:
    """Whether the job has not started, and now never will."""
    with suppress(FileExistsError):
        (control / "claim").mkdir()
        (control / "claim/given-up").touch()
    return is_there(control / "claim/given-up")


def _ended(folder: Folder) -> Status | None:
    control, result = folder.control, text_of(folder.control / "result")
    if result.isdecimal():
        return Status("failed" if int(result) else "succeeded", int(result))
    if result == "unstarted":
        return Status("start_failed", None, f"the job's account cannot enter {folder.working_dir}")
    # The script touches `signalled` while its job winds down, unless Slurm has killed them both.
    is_its_own_stop = is_there(control / "stop") and not is_there(control / "cancelled")
    if not result and (is_its_own_stop or _age_s(control / "signalled") <= _WINDING_DOWN_S):
        return None
    ran_s = _age_s(control / "started") - _age_s(control / "signalled")
    # Slurm's clock starts a little before our script does.
    if ran_s + 5 >= (folder.job.walltime_s or math.inf):
        return Status("timed_out")
    return Status("stopped", None, "on request" if is_there(control / "stop") else "Slurm ended it")


def _age_s(path: Path) -> float:
    """Zero for a file that is not there."""
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime
    return 0
