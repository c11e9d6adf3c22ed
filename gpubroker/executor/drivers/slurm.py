"""Runs attempts in Slurm.

PSI/J submits, cancels and lists. How a job is doing is read from files that its script writes,
because PSI/J calls every job failed when `squeue` fails three times, though they run on.
"""

import logging
import math
import os
import re
import shlex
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
from gpubroker.executor.privileges import Account
from gpubroker.executor.state_dir import Folder, text_of
from gpubroker.private_files import write_private
from gpubroker.protocol.log_limits import CHUNK_BYTES
from gpubroker.protocol.sync import Status

logger = logging.getLogger(__name__)

_LISTED_EVERY_S = 15
_FILES_SETTLE_S = 60  # NFS may take this long to show what another machine wrote
_WINDING_DOWN_S = 3
_RETRY_AFTER_S = 5
_PSIJ_FILES_KEPT_S = 3600
_PASSING_TROUBLE = re.compile(r"Unable to contact|timed out|temporarily|MaxSubmit|standby mode")

# Whoever makes `claim` first decides whether the job runs: this script, or a gateway that gives
# the attempt up. A script that Slurm requeues, or that was submitted twice, finds it taken.
_SCRIPT = """\
cd {control} && mkdir claim || exit 0
echo "$SLURM_JOB_ID" >claim/id
end() {{ echo "$1" >result.draft && mv result.draft result; exit 0; }}
{become} /bin/sh -c 'cd "$0"' {directory} || end unstarted
touch started

granted=()
for name in $(compgen -e); do
    case $name in
        SLURM_JOB_* | SLURM_CPUS_* | SLURM_GPUS* | SLURM_MEM_*) granted+=("$name=${{!name}}") ;;
        *_VISIBLE_DEVICES) granted+=("$name=${{!name}}" "APPTAINERENV_$name=${{!name}}") ;;
    esac
done
exec 3> >(trap '' TERM; exec split --bytes={piece} -d --suffix-length=9 - log.)
logger=$!
chown {uid} /dev/fd/3  # or the job could not open /dev/stdout
umask {umask}
trap 'touch signalled' TERM
{become} env -i {variables} "${{granted[@]}}" /bin/sh -c 'cd "$0" && exec "$@"' \\
    {directory} {command} </dev/null >&3 2>&3 3>&- &
job=$!
exec 3>&-
wait $job
code=$?
# Slurm's TERM can reach the job before it reaches this script.
for _ in $(seq $((code == 143 ? 30 : 5))); do [ -e signalled ] || sleep 0.1; done
while [ -e signalled ] && kill -0 $job 2>/dev/null; do touch signalled; sleep 0.2; done
for _ in {{1..40}}; do kill -0 $logger 2>/dev/null && sleep 0.05; done
[ -e signalled ] && end signalled
end $code
"""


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

    def launch(self, folder: Folder, account: Account | None) -> None:
        script = folder.control / "run.sh"
        write_private(script, self._script(folder, account))
        while not (folder.control / "stop").exists():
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
        return (folder.control / "run.sh").exists()

    def status(self, folder: Folder) -> Status:
        native_id = text_of(folder.control / "claim/id") or text_of(folder.control / "submitted")
        status = _ended(folder) or self._follow(folder.control, native_id)
        return replace(status, batch_id=native_id or None)

    def _follow(self, control: Path, native_id: str) -> Status:
        if ((control / "stop").exists() and not (control / "cancelled").exists()) or not native_id:
            never_ran = _claim(control)
            if native_id and self._cancel(native_id):
                (control / "cancelled").touch()
            if never_ran:
                return Status(
                    "stopped", None, "on request" if native_id else "the gateway restarted"
                )
        elif _age_s(control / "cancelled") > _FILES_SETTLE_S or self._has_left(native_id):
            hint = "" if (control / "claim").exists() else f"; can its node see {control.parent}?"
            return Status("stopped", None, f"Slurm job {native_id} ended without a result{hint}")
        return Status("running" if (control / "started").exists() else "queued")

    def stop(self, folder: Folder) -> None:
        (folder.control / "stop").touch()

    def renew(self, folder: Folder, asked_at: float, lease_s: float) -> None:
        """Nothing to do: when a gateway's lease lapses, the broker only flags the attempt."""

    def read_log(self, folder: Folder, offset: int) -> tuple[int, bytes]:
        log_ring.trim(f"{folder.control}")
        return log_ring.read_log(f"{folder.control}", offset)

    def _script(self, folder: Folder, account: Account | None) -> str:
        assignment, job = folder.assignment, folder.job
        command, variables = job.command, environment.job_variables(folder)
        if not assignment.gpu_count:
            variables |= dict.fromkeys(environment.GPU_VARIABLES, "")
        if job.image and account and not name_of(account.uid):
            raise CannotStart(
                f"Apptainer needs a named account; give {job.project} one with --run-as"
            )
        if job.image:
            vendor = self._vendor if assignment.gpu_count else None
            command, variables = containers.apptainer(folder, variables, vendor)
        variables = environment.host_defaults(folder, account) | variables
        return _SCRIPT.format(
            control=shlex.quote(f"{folder.control}"),
            piece=CHUNK_BYTES,
            uid=account.uid if account else os.getuid(),
            umask="022" if job.workdir else "077",
            become=shlex.join(_setpriv(account)) if account else "",
            variables=shlex.join(f"{name}={value}" for name, value in variables.items()),
            directory=shlex.quote(f"{folder.working_dir}"),
            command=shlex.join(command),
        )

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


def _setpriv(account: Account) -> list[str]:
    groups = (
        f"--groups={','.join(map(str, account.groups))}" if account.groups else "--clear-groups"
    )
    return ["setpriv", f"--reuid={account.uid}", f"--regid={account.gid}", groups]


def _claim(control: Path) -> bool:
    """Whether the job has not started, and now never will."""
    with suppress(FileExistsError):
        (control / "claim").mkdir()
        (control / "claim/given-up").touch()
    return (control / "claim/given-up").exists()


def _ended(folder: Folder) -> Status | None:
    control, result = folder.control, text_of(folder.control / "result")
    if result.isdecimal():
        return Status("failed" if int(result) else "succeeded", int(result))
    if result == "unstarted":
        return Status("start_failed", None, f"the job's account cannot enter {folder.working_dir}")
    # The script touches `signalled` while its job winds down, unless Slurm has killed them both.
    if not (result or _age_s(control / "signalled") > _WINDING_DOWN_S):
        return None
    ran_s = _age_s(control / "started") - _age_s(control / "signalled")
    # Slurm's clock starts a little before our script does.
    if ran_s + 5 >= (folder.job.walltime_s or math.inf):
        return Status("timed_out")
    return Status("stopped", None, "Slurm ended it")


def _age_s(path: Path) -> float:
    """Zero for a file that is not there."""
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime
    return 0
