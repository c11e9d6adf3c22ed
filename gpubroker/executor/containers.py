"""The command that runs a job inside its image."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from gpubroker.errors import CannotStart
from gpubroker.executor.privileges import Account
from gpubroker.executor.state_dir import Folder
from gpubroker.hardware.report import RUNTIMES, Runtime
from gpubroker.private_files import write_private
from gpubroker.protocol.images import runtimes_for

_FOR_THE_ENGINE = ("PATH", "HOME", "XDG_RUNTIME_DIR", "DOCKER_HOST", "CONTAINER_HOST")


@dataclass
class Launch:
    command: list[str]
    env: dict[str, str]
    account: Account | None
    remove_command: list[str] = field(default_factory=list)  # for what outlives the command
    # These two are never written to disk.
    secret_env: dict[str, str] = field(default_factory=dict)
    secret_input: str = ""


def working_runtimes() -> tuple[Runtime, ...]:
    return tuple(name for name in RUNTIMES if shutil.which(name) and _answers(name))


def apptainer(folder: Folder, vendor: str | None) -> list[str]:
    """It runs with the job's own rights."""
    job, image = folder.job, folder.job.image or ""
    if runtimes_for(image) == RUNTIMES:
        image = "docker://" + image.removeprefix("docker://")
    gpus = {"NVIDIA": ["--nv"], "AMD": ["--rocm"]}.get(vendor or "", [])
    directory = _mountable(folder.working_dir)
    options = ["--cleanenv", "--no-eval", *gpus, "--bind", directory, "--pwd", directory]
    options += ["--home", _mountable(folder.scratch / "home")]
    return ["apptainer", "exec", *options, image, *job.command]


def through_apptainer(variables: dict[str, str]) -> dict[str, str]:
    """The prefix passes a variable to the job alone."""
    return {f"APPTAINERENV_{name}": value for name, value in variables.items()}


def engine(
    runtime: str,
    folder: Folder,
    variables: dict[str, str],
    secrets: dict[str, str],
    vendor: str | None,
    account: Account | None,
) -> Launch:
    """Docker or Podman, which run with our rights and so must see nothing that the job chose."""
    job, name = folder.job, f"gpubroker-{folder.attempt}-{os.urandom(4).hex()}"
    if job.workdir and account:
        # Mounting it as root would pass any permission on the way, or follow a link to elsewhere.
        raise CannotStart(f"{runtime} cannot mount a workdir with the job's rights; use Apptainer")
    if any("\n" in value or "\r" in value for value in (variables | secrets).values()):
        raise CannotStart(f"{runtime} cannot pass a variable that holds a line break")
    env_file, directory = folder.control / "container.env", _mountable(folder.working_dir)
    write_private(env_file, _as_env_file({"HOME": directory} | variables))

    uid, gid = (account.uid, account.gid) if account else (os.getuid(), os.getgid())
    options = [f"--name={name}", "--rm", "--init", f"--user={uid}:{gid}", f"--env-file={env_file}"]
    options += ["--env-file=/dev/stdin"] if secrets else []
    options += ["--cap-drop=ALL", "--security-opt=no-new-privileges", "--shm-size=1g"]
    options.append("--stop-timeout=0")  # the shim has given the grace already
    options += [f"--volume={directory}:{directory}", f"--workdir={directory}"]
    if runtime == "podman" and not account:
        options.append("--userns=keep-id")
    options += _devices(runtime, vendor, variables)
    image = (job.image or "").removeprefix("docker://")
    # Without the transport, Podman would take "dir:" or "oci:" as a path on this machine.
    image = f"docker://{image}" if runtime == "podman" else image
    command = [runtime, "run", *options, "--entrypoint=", image, *job.command]
    env = {key: os.environ[key] for key in _FOR_THE_ENGINE if key in os.environ}
    return Launch(command, env, None, [runtime, "rm", "--force", name], {}, _as_env_file(secrets))


def _as_env_file(variables: dict[str, str]) -> str:
    return "".join(f"{name}={value}\n" for name, value in variables.items())


def _devices(runtime: str, vendor: str | None, variables: dict[str, str]) -> list[str]:
    ids = variables.get("CUDA_VISIBLE_DEVICES", "")
    if vendor == "AMD":
        groups = {device.stat().st_gid for device in Path("/dev").glob("kfd")}
        return ["--device=/dev/kfd", "--device=/dev/dri", *(f"--group-add={gid}" for gid in groups)]
    if vendor != "NVIDIA":
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]  # CUDA's images ask for them all
    if runtime == "docker":
        return [f'--gpus="device={ids}"']
    return [f"--device=nvidia.com/gpu={each}" for each in ids.split(",")]


def _mountable(directory: Path) -> str:
    if any(mark in f"{directory}" for mark in ":,"):
        raise CannotStart("a container cannot mount a directory whose name holds ':' or ','")
    return f"{directory}"


def _answers(runtime: str) -> bool:
    """Docker's client is often installed where its daemon is not."""
    command = [runtime, "--version" if runtime == "apptainer" else "info"]
    try:
        return subprocess.run(command, capture_output=True, timeout=10).returncode == 0
    except OSError, subprocess.TimeoutExpired:
        return False
