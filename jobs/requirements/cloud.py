"""The cloud spellings: `accelerators` and `instance_type`."""

import re
from collections.abc import Sequence

from gpubroker.errors import InvalidInput, quoted
from gpubroker.hardware.architectures import vendor_named_in
from gpubroker.hardware.names import names_a_model
from gpubroker.hardware.report import MOST_GPUS_PER_NODE, Accelerator
from jobs.requirements.model_names import checked_model
from jobs.requirements.parts import Part
from jobs.requirements.requirement import GpuSpec

_INSTANCE_TYPE = re.compile(
    r"(?:(?P<resource>(?:nvidia|amd)\.com/gpu)|[\w-]+\.GPU\.(?P<model>[\w -]+?))"
    r"(?:_(?P<count>[0-9]{1,9})x)?",
    re.IGNORECASE,
)


def read_accelerators(accelerators: Sequence[Accelerator]) -> Part:
    if len({accelerator.type.lower() for accelerator in accelerators}) > 1:
        raise InvalidInput(
            "a job's GPUs are all of one type; for alternatives, give a list under `gpu`"
        )
    count = sum(accelerator.count for accelerator in accelerators)
    return Part("accelerators", _spec(accelerators[0].type), _checked_count(count))


def read_instance_type(text: str) -> Part:
    pieces = _INSTANCE_TYPE.fullmatch(text.strip())
    # A damaged count, such as "_4" or "_x4", must not pass for part of the model's name.
    if not pieces or re.search(r"_(-?\d{0,2}|x\d*|-\d+x|\w+x)$", pieces["model"] or "", re.I):
        raise InvalidInput(
            f"{quoted(text)} is not an instance type such as 'DGX-CLOUD.GPU.L40_4x' "
            "or 'nvidia.com/gpu_2x'"
        )
    count = _checked_count(int(pieces["count"] or 1))
    return Part("instance_type", _spec(pieces["resource"] or pieces["model"]), count)


def _spec(name: str) -> GpuSpec:
    vendor = vendor_named_in(name)
    if not names_a_model(name) and (vendor or name.lower() in ("gpu", "any")):
        return GpuSpec(vendor=vendor)
    return GpuSpec(vendor=vendor, models=((checked_model(name),),))


def _checked_count(count: int) -> int:
    if not 1 <= count <= MOST_GPUS_PER_NODE:
        raise InvalidInput(f"the GPU count must be from 1 to {MOST_GPUS_PER_NODE}, not {count}")
    return count
