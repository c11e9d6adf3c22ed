"""The node report: what an agent sends, and what every format reader yields."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta
from msgspec.structs import replace

from gpubroker.decoding import Line, Moment, Name, Strict
from gpubroker.errors import InvalidInput, in_field, quoted
from gpubroker.hardware.architectures import CPU_ARCHITECTURES
from gpubroker.hardware.versions import parse_version

MOST_GPUS_PER_NODE = 256
UNREADABLE = "N/A"

Source = Literal["measured", "labels", "declared"]
Runtime = Literal["apptainer", "podman", "docker"]
RUNTIMES: tuple[Runtime, ...] = get_args(Runtime)
Mib = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Cpus = Annotated[float, Meta(ge=0, le=1_000_000)]

_PLACEHOLDER = re.compile(
    r"\[?(|n/a|none|unknown( error)?|not (found|supported|available)|insufficient permissions"
    r"|gpu requires reset|gpu is lost|requested functionality has been deprecated)\]?",
    re.IGNORECASE,
)


def stated(text: str | None) -> str | None:
    """The text, or None where a tool printed a placeholder such as `[N/A]`."""
    text = (text or "").strip()
    return None if _PLACEHOLDER.fullmatch(text) else text


class Device(Strict, frozen=True):
    """One GPU or MIG instance. A field that is left out is unknown.

    `vram_mib` is "N/A" where a tool could not read it; the catalogue then leaves it unknown.
    """

    id: Line | None = None
    vendor: Line | None = None
    model: Line | None = None
    vram_mib: Mib | Line | None = None
    microarchitecture: Line | None = None
    compute_capability: Line | None = None
    cuda: Line | None = None
    driver: Line | None = None
    used_mib: Mib | None = None
    healthy: bool = True
    mig: bool = False


class Accelerator(Strict, frozen=True):
    type: Line
    count: Annotated[int, Meta(ge=1, le=MOST_GPUS_PER_NODE)] = 1


class NodeReport(Strict, frozen=True):
    """What one source says of one node. `gpus: []` says there are none; no `gpus` says nothing.

    `unavailable` is why the node takes no work just now, such as "cordoned".
    """

    node: Name
    observed_at: Moment | None = None
    source: Source | None = None
    cpus: Cpus | None = None
    memory_mib: Mib | None = None
    cpu_arch: Line | None = None
    runtimes: Annotated[tuple[Runtime, ...], Meta(max_length=3)] | None = None
    unavailable: Line | None = None
    gpus: Annotated[tuple[Device, ...], Meta(max_length=MOST_GPUS_PER_NODE)] | None = None
    accelerators: Annotated[tuple[Accelerator, ...], Meta(max_length=16)] | None = None


def without_unknown_fields(report: object) -> object:
    """From a person such a field is a typo. From an agent, it is of a newer release."""

    def known(data: object, kind: type[Strict]) -> Any:
        names = kind.__struct_fields__
        return {k: v for k, v in data.items() if k in names} if isinstance(data, dict) else data

    report = known(report, NodeReport)
    if isinstance(report, dict) and isinstance(report.get("gpus"), list):
        report["gpus"] = [known(device, Device) for device in report["gpus"]]
    return report


def normalised(report: NodeReport) -> NodeReport:
    """The report with a source, an id on every device, checked versions and no placeholders."""
    devices = report.gpus
    if report.accelerators is not None:
        if devices is not None:
            raise InvalidInput("give either gpus or accelerators, not both", "accelerators")
        devices = tuple(Device(model=a.type) for a in report.accelerators for _ in range(a.count))
    if devices is not None:
        with in_field("gpus"):
            devices = _normalised_devices(devices)
    cpu_arch = (stated(report.cpu_arch) or "").lower()
    return replace(
        report,
        source=report.source or ("measured" if report.accelerators is None else "declared"),
        cpu_arch=CPU_ARCHITECTURES.get(cpu_arch, cpu_arch) or None,
        gpus=devices,
        accelerators=None,
    )


def _normalised_devices(devices: tuple[Device, ...]) -> tuple[Device, ...]:
    if len(devices) > MOST_GPUS_PER_NODE:
        raise InvalidInput(f"a node can have {MOST_GPUS_PER_NODE} GPUs, not {len(devices)}")
    result = []
    for position, device in enumerate(devices):
        try:
            result.append(_normalised_device(device, position))
        except InvalidInput as error:
            raise error.inside(position) from None
    for device_id, count in Counter(device.id or "" for device in result).items():
        if count > 1:
            raise InvalidInput(f"{count} devices have the id {quoted(device_id)}")
    return tuple(result)


def _normalised_device(device: Device, position: int) -> Device:
    vram_mib = device.vram_mib
    if isinstance(vram_mib, str) and stated(vram_mib):
        raise InvalidInput(f"expected a number of MiB or 'N/A', not {quoted(vram_mib)}", "vram_mib")
    return replace(
        device,
        id=stated(device.id) or str(position),
        vendor=stated(device.vendor),
        model=stated(device.model),
        # No GPU has no memory: zero is how some tools say that they could not read it.
        vram_mib=UNREADABLE if isinstance(vram_mib, str) or vram_mib == 0 else vram_mib,
        microarchitecture=stated(device.microarchitecture),
        compute_capability=_version(device.compute_capability, "compute_capability"),
        cuda=_version(device.cuda, "cuda"),
        driver=_version(device.driver, "driver"),
        mig=device.mig or (device.id or "").startswith("MIG-"),
    )


def _version(text: str | None, field: str) -> str | None:
    if version := stated(text):
        try:
            parse_version(version)
        except InvalidInput as error:
            raise error.inside(field) from None
    return version
