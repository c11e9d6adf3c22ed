"""The variables that a job starts with. Nothing of ours reaches it but PATH."""

import math
import os

from gpubroker.executor.accounts import name_of
from gpubroker.executor.privileges import Account
from gpubroker.executor.state_dir import Folder

GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def host_defaults(folder: Folder, account: Account | None) -> dict[str, str]:
    user = account.name if account else name_of(os.getuid()) or f"{os.getuid()}"
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": f"{folder.scratch / 'home'}",
        "TMPDIR": f"{folder.scratch / 'tmp'}",
        "USER": user,
        "LOGNAME": user,
        "LANG": "C.UTF-8",
    }


def job_variables(folder: Folder) -> dict[str, str]:
    """The job's own `env` cannot choose other GPUs."""
    assignment, job = folder.assignment, folder.job
    defaults = {"PYTHONUNBUFFERED": "1"}  # or a log would arrive only at the end
    if job.cpus:
        defaults["OMP_NUM_THREADS"] = f"{math.ceil(job.cpus)}"
    own = _allowed(job.env)
    ours = {
        "GPUBROKER_JOB_ID": job.id,
        "GPUBROKER_ATTEMPT_ID": folder.attempt,
        "GPUBROKER_PROJECT": job.project,
        "GPUBROKER_GPU_COUNT": assignment.gpu_count,
        "GPUBROKER_GPU_SHARE_MIB": assignment.share_mib,
        "GPUBROKER_SW_PLATFORM": job.sw_platform,
        "GPUBROKER_BASE_PLATFORM": job.base_platform,
    }
    return defaults | own | {name: f"{value}" for name, value in ours.items() if value is not None}


def secret_variables(secrets: dict[str, str], others: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in _allowed(secrets).items() if name not in others}


def share_variables(share_mib: int, gpus: int, vram_mib: int) -> dict[str, str]:
    """For the frameworks that would otherwise take a whole GPU's memory at once."""
    fraction = f"{math.floor(1000 * share_mib / vram_mib) / 1000}"
    return {
        "GPUBROKER_GPU_FRACTION": fraction,
        "XLA_PYTHON_CLIENT_MEM_FRACTION": fraction,
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": ",".join(f"{i}={share_mib}M" for i in range(gpus)),
    }


def _allowed(own: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in own.items() if not name.endswith("_VISIBLE_DEVICES")}
