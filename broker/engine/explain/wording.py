"""Reasons in words. Each phrase follows a site or a node, as in "uni has too little VRAM".

A phrase starts with one of the verbs in `_PLURALS`. A code whose value can be unknown is in
`_UNKNOWN` too.
"""

from jobs.requirements.predicate import Mismatch

PHRASES = {
    "site_not_listed": "is not among the job's sites",
    "site_excluded": "is excluded by the job",
    "not_gpu_capable": "has no GPU capability",
    "gpu_only": "takes only GPU jobs",
    "project_not_allowed": "does not take this project",
    "site_not_trusted": "is not among the sites that the project trusts",
    "site_draining": "is draining",
    "site_offline": "is offline",
    "no_nodes": "has reported no node",
    "no_monitoring": "has not reported any hardware, which is therefore unknown",
    "mixed_site": "has a batch system that could pick an unfit node",
    "silent": "has fallen silent",
    "unlisted": "has GPUs that the summary does not list",
    "no_gpus": "has no GPU",
    "vendor": "has the wrong GPU vendor",
    "model": "has the wrong GPU model",
    "vram": "has the wrong VRAM size",
    "microarchitecture": "has the wrong microarchitecture",
    "compute_capability": "has the wrong compute capability",
    "cuda": "has the wrong CUDA version",
    "driver": "has the wrong driver",
    "mig": "has GPUs split into MIG instances",
    "vgpu": "has only virtual GPUs",
    "gpu_count": "has too few GPUs on a node",
    "gpus_out_of_service": "has GPUs out of service",
    "cpu_arch": "has the wrong CPU architecture",
    "cpus": "has too few CPUs",
    "memory": "has too little memory",
    "quarantined": "is in quarantine",
    "node_draining": "is being drained",
    "node_unavailable": "is reported unavailable",
    "container_runtime": "has no container runtime for the image",
    "no_sharing": "does not share GPUs",
    "failed_here": "has already failed to start this job",
    "quota": "is barred by the project's quota",
    "max_gpus": "is limited by the site's GPU cap",
    "max_cpu_jobs": "is limited by the site's cap on CPU jobs",
    "gpus_busy": "has too few free GPUs",
    "outside_use": "has GPU memory in use outside the broker",
    "gpu_vanished": "has a job on a GPU that vanished",
    "cpus_busy": "has too few free CPUs",
    "memory_busy": "has too little free memory",
    "held": "is being kept for a larger job that has waited long",
}
_UNKNOWN = {
    "vendor": "GPU vendor",
    "model": "GPU model",
    "vram": "VRAM size",
    "microarchitecture": "microarchitecture",
    "compute_capability": "compute capability",
    "cuda": "CUDA version",
    "driver": "driver",
    "cpu_arch": "CPU architecture",
    "cpus": "CPU total",
    "memory": "memory total",
}
_PLURALS = {"is": "are", "has": "have", "does": "do", "takes": "take"}


def phrase(mismatch: Mismatch) -> str:
    if mismatch.nuance == "unknown":
        return f"has an unknown {_UNKNOWN[mismatch.code]}"
    return "has too little VRAM" if mismatch.nuance == "too_little" else PHRASES[mismatch.code]


def about(count: int, subject: str, words: str) -> str:
    verb, _, rest = words.partition(" ")
    return f"{subject} {verb if count == 1 else _PLURALS[verb]} {rest}"


def sentence(count: int, subject: str, mismatch: Mismatch) -> str:
    wanted = f"wanted {mismatch.wanted}, found " if mismatch.wanted else ""
    detail = f": {wanted}{mismatch.found}" if mismatch.found else ""
    return about(count, subject, phrase(mismatch)) + detail


def duration(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length)} {unit}s"
    return f"{round(seconds)} second" + "s" * (round(seconds) != 1)
