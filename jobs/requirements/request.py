"""A job as it is submitted, and the one requirement that its spellings add up to."""

from functools import lru_cache
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from gpubroker.decoding import Id, Line, Name, Text, VariableName
from gpubroker.errors import InvalidInput, in_field, quoted
from gpubroker.hardware.report import Accelerator, Cpus, Mib
from gpubroker.protocol.files import stays_inside
from gpubroker.protocol.images import runtimes_for
from gpubroker.protocol.jobs import DEFAULT_GRACE_S, JobInput, JobSpec
from jobs.requirements.bounds import can_all_hold, memory_bounds
from jobs.requirements.cloud import read_accelerators, read_instance_type
from jobs.requirements.panda import PandaArchitecture, read_architecture
from jobs.requirements.parts import Part, both
from jobs.requirements.requirement import ANY_GPU, GpuNeed, Requirement
from jobs.requirements.structured import GpuRequest, read_spec

Alternatives = Annotated[tuple[GpuRequest, ...], Meta(min_length=1, max_length=8)]
Shorthand = Annotated[str, Meta(max_length=2000, pattern=r"^[^\x00]*$")]
Patterns = Annotated[list[Line], Meta(max_length=256)]
SiteNames = Annotated[list[Name], Meta(max_length=1000)]

_NO_GPU = GpuRequest(count=0)


class InputRequest(JobInput, frozen=True, forbid_unknown_fields=True):
    """Give either `upload` or `job`."""

    path: Line
    upload: Line | None = None
    job: Id | None = None


class JobRequest(JobSpec, frozen=True, forbid_unknown_fields=True):
    """A job with the limits on each field. Only `command` is required, and not by `/match`."""

    command: Annotated[list[Text], Meta(max_length=4096)] = []
    name: Line = ""
    project: Name | None = None
    priority: Annotated[int, Meta(ge=-(2**31) + 1, le=2**31 - 1)] = 0
    env: Annotated[dict[VariableName, Text], Meta(max_length=1024)] = {}
    image: Line | None = None
    workdir: Text | None = None
    upload: Line | None = None
    inputs: Annotated[list[InputRequest], Meta(max_length=256)] = []  # type: ignore[assignment]
    outputs: Patterns = []
    checkpoint: Patterns = []
    checkpoint_every_s: Annotated[int, Meta(ge=1, le=366 * 86_400)] | None = None
    grace_s: Annotated[int, Meta(ge=0, le=86_400)] = DEFAULT_GRACE_S
    secrets: Annotated[list[VariableName], Meta(max_length=32)] = []
    cpus: Cpus | None = None
    memory_mib: Mib | None = None
    walltime_s: Annotated[int, Meta(ge=1, le=366 * 86_400)] | None = None
    max_attempts: Annotated[int, Meta(ge=1, le=100)] = 3
    sites: SiteNames = []
    exclude_sites: SiteNames = []
    gpu: GpuRequest | Alternatives | None = None
    architecture: Shorthand | PandaArchitecture | None = None
    accelerators: Annotated[tuple[Accelerator, ...], Meta(max_length=16)] | None = None
    instance_type: Line | None = None


def requirement_of(job: JobRequest) -> Requirement:
    if job.sites and set(job.sites) <= set(job.exclude_sites):
        raise InvalidInput("contradiction: every site in `sites` is excluded", "exclude_sites")
    _check_paths(job)
    for name in filter(job.env.__contains__, job.secrets):
        raise InvalidInput(f"{name} is in `env` too", "secrets")
    for name in (each for each in job.secrets if each.endswith("_VISIBLE_DEVICES")):
        raise InvalidInput(f"{name} is set by the node, to the job's GPUs", "secrets")
    return replace(
        _hardware(job.gpu, job.architecture, job.accelerators, job.instance_type),
        cpu_milli=None if job.cpus is None else round(job.cpus * 1000),
        memory_mib=job.memory_mib,
        runtimes=() if job.image is None else runtimes_for(job.image),
        sites=tuple(sorted(set(job.sites))),
        exclude_sites=tuple(sorted(set(job.exclude_sites))),
    )


def _check_paths(job: JobRequest) -> None:
    if job.workdir is not None and not job.workdir.startswith("/"):
        raise InvalidInput("give an absolute path on the site's shared filesystem", "workdir")
    if job.workdir and (job.upload or job.inputs):
        raise InvalidInput(
            "a job with inputs gets its own directory, so give no workdir", "workdir"
        )
    if job.checkpoint_every_s and not job.checkpoint:
        raise InvalidInput("say what to save, in `checkpoint`", "checkpoint_every_s")
    for position, each in enumerate(job.inputs):
        if bool(each.upload) == bool(each.job):
            raise InvalidInput("give either `upload` or `job`", f"inputs[{position}]")
        _check_inside([each.path], f"inputs[{position}].path")
    _check_inside(job.outputs, "outputs")
    _check_inside(job.checkpoint, "checkpoint")


def _check_inside(paths: list[str], field: str) -> None:
    for path in paths:
        if not stays_inside(path):
            raise InvalidInput(f"{quoted(path)} is not inside the job's directory", field)


@lru_cache(maxsize=4096)
def _hardware(
    gpu: GpuRequest | tuple[GpuRequest, ...] | None,
    architecture: str | PandaArchitecture | None,
    accelerators: tuple[Accelerator, ...] | None,
    instance_type: str | None,
) -> Requirement:
    with in_field("architecture"):
        panda = read_architecture(architecture or "")
    others = [] if panda.spec is None else [panda]
    if accelerators:
        with in_field("accelerators"):
            others.append(read_accelerators(accelerators))
    if instance_type is not None:
        with in_field("instance_type"):
            others.append(read_instance_type(instance_type))

    if isinstance(gpu, tuple):
        needs = tuple(_need(each, f"gpu[{i}]", others) for i, each in enumerate(gpu))
    elif gpu in (None, _NO_GPU) and not others:
        needs = ()
    else:
        needs = (_need(gpu or GpuRequest(), "gpu", others),)
    return Requirement(
        gpus=needs,
        cpu_archs=panda.cpu_archs,
        sw_platform=panda.sw_platform,
        base_platform=panda.base_platform,
    )


def _need(request: GpuRequest, field: str, others: list[Part]) -> GpuNeed:
    with in_field(field):
        if request.count == 0:
            raise InvalidInput("contradiction: the count is 0, yet a GPU is asked for", "count")
        if request.share_mib and request.fraction:
            raise InvalidInput("give either share_mib or fraction, not both", "fraction")
        own = Part(field, read_spec(request), request.count)

    spec, counted = ANY_GPU, own
    for part in (own, *others):
        with in_field(part.field):
            spec = both(spec, part.spec or ANY_GPU)
            if part.count and counted.count and part.count != counted.count:
                raise InvalidInput(
                    f"contradiction: the count is {part.count} here "
                    f"and {counted.count} in `{counted.field}`"
                )
        counted = part if part.count else counted
    if request.share_mib and not can_all_hold([*spec.vram, *memory_bounds(request.share_mib)]):
        raise InvalidInput("contradiction: the share is larger than the vram allows", field)
    return GpuNeed(
        count=counted.count or 1,
        spec=spec,
        share_mib=request.share_mib,
        fraction=None if request.fraction == 1 else request.fraction,
        allow_mig=request.allow_mig,
    )
