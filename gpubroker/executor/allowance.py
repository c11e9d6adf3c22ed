"""What part of this machine is the agent's to offer. Inside a batch job, it is only that job's."""

import os
from collections.abc import Mapping

import psutil

from gpubroker.hardware.report import Device

_JOB_ID_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "_CONDOR_SCRATCH_DIR")
_VISIBLE_BY_VENDOR = {
    "NVIDIA": ("CUDA_VISIBLE_DEVICES",),
    "AMD": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
}


def batch_job_id(env: Mapping[str, str] = os.environ) -> str | None:
    ids = (env[name].rpartition("/")[2] for name in _JOB_ID_VARIABLES if env.get(name))
    return next(ids, None)


def visible(cards: list[list[Device]], env: Mapping[str, str] = os.environ) -> list[Device]:
    """By index, by UUID or by the start of one."""
    if not cards:
        return []
    names = _VISIBLE_BY_VENDOR.get(cards[0][0].vendor or "", ())
    listed = next((env[name] for name in names if name in env), None)
    if listed is None:
        # Slurm sets the variable whenever it grants a GPU.
        return [] if "SLURM_JOB_ID" in env else [device for card in cards for device in card]
    entries = [entry.strip() for entry in listed.split(",") if entry.strip()]
    return [
        device
        for index, card in enumerate(cards)
        for device in card
        if any(_names(entry, index, f"{device.id}") for entry in entries)
    ]


def _names(entry: str, index: int, device_id: str) -> bool:
    return int(entry) == index if entry.isdecimal() else device_id.startswith(entry)


def cpus(env: Mapping[str, str] = os.environ) -> int:
    usable = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min(usable, _number(env, "SLURM_CPUS_ON_NODE") or _number(env, "NCPUS") or usable)


def memory_mib(env: Mapping[str, str] = os.environ) -> int:
    granted = _number(env, "SLURM_MEM_PER_NODE") or _number(env, "SLURM_MEM_PER_CPU") * cpus(env)
    return granted or psutil.virtual_memory().total >> 20


def _number(env: Mapping[str, str], name: str) -> int:
    return int(env[name]) if env.get(name, "").isdecimal() else 0
