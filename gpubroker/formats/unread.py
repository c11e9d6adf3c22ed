"""Files that no reader takes, each answered with the command whose output one does."""

import re

from gpubroker.decoding import decode_json
from gpubroker.errors import InvalidInput, quoted
from gpubroker.formats import amd_smi, kubernetes, nvidia_csv, rocm_smi, slurm
from gpubroker.formats.fields import is_json, outline

_NVIDIA_XML = "nvidia-smi -q -x"

# Each is a pattern for the start of a file, what the file is, and what to run instead.
_KNOWN = [
    (
        r"NVIDIA-SMI has failed|Failed to initialize NVML|^No devices were found",
        "an error message from nvidia-smi",
        f"{_NVIDIA_XML} once the driver works",
    ),
    (r"NVSMI LOG|^Attached GPUs +:", "the text form of nvidia-smi -q", _NVIDIA_XML),
    (r"^\| NVIDIA-SMI ", "nvidia-smi's table", _NVIDIA_XML),
    (r"^GPU \d+: ", "the list from nvidia-smi -L", _NVIDIA_XML),
    (r"ROCm System Management|^GPU\[\d+\]|^device,", "rocm-smi's text", rocm_smi.COMMAND),
    (r"^GPU: \d|^\| AMD-SMI ", "amd-smi's text", amd_smi.COMMAND),
    (r"^NodeName=", "scontrol's text, or slurm.conf", slurm.COMMAND),
    (r"\b(NODELIST|HOSTNAMES|GRES)\b|\bgpu:\w", "sinfo's output", slurm.COMMAND),
    (r"^(Roles|Labels): ", "kubectl describe's text", kubernetes.COMMAND),
    (r"^NAME +STATUS +ROLES", "kubectl's table", kubernetes.COMMAND),
    (
        r"^(Detected\w*GPUs|CUDA\w+|GPUs?_\w+|MyType) *=",
        "HTCondor's description of a machine",
        f"{_NVIDIA_XML} or {amd_smi.COMMAND} on each node",
    ),
    (
        r"\A(?=.*[,;\t]).*(\bGPU-[0-9a-f]|\d MiB|NVIDIA|Tesla|GeForce|Quadro)",
        "CSV without a header, whose columns could be anything",
        nvidia_csv.COMMAND,
    ),
]


def refusal(text: str) -> InvalidInput:
    if is_json(text):
        decode_json(text)  # if it is cut off, that is the cause to report
        if "sinfo" in outline(text):
            return _advice("sinfo's output", slurm.COMMAND)
    elif found := re.search(r'(?m)^\[?\s{0,20}\{\s*"', text[:8192]):
        above = quoted(text[: found.start()].strip())
        return InvalidInput(f"the JSON has other text above it; remove {above}")
    else:
        for pattern, kind, command in _KNOWN:
            if re.search(pattern, text[:8192], re.IGNORECASE | re.MULTILINE):
                return _advice(kind, command)
    return InvalidInput(
        f"the format is not recognised; send the output of {_NVIDIA_XML}, {amd_smi.COMMAND}, "
        f"{kubernetes.COMMAND} or {slurm.COMMAND}, or name the format"
    )


def _advice(kind: str, command: str) -> InvalidInput:
    return InvalidInput(f"this is {kind}; it cannot be imported, so run {command}")
