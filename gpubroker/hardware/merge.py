"""What is believed of a node, given the latest report from each source."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from gpubroker.hardware.classes import GpuClass, classify
from gpubroker.hardware.names import names_a_model, read_name
from gpubroker.hardware.report import Device, NodeReport

_GAPS = ("vendor", "vram_mib", "microarchitecture", "compute_capability", "cuda", "driver")


class DeviceFacts(Struct, frozen=True):
    id: str
    gpu_class: GpuClass
    healthy: bool
    model_source: str | None


class Facts(Struct, frozen=True):
    """Everything but the time and the memory in use. A change in these writes a snapshot."""

    source: str
    cpus: float | None = None
    memory_mib: int | None = None
    cpu_arch: str | None = None
    runtimes: tuple[str, ...] | None = None
    unavailable: str | None = None
    gpus: tuple[DeviceFacts, ...] | None = None


@dataclass(frozen=True)
class Merged:
    facts: Facts
    reported_at: datetime
    used_mib: dict[str | None, int | None]
    used_at: datetime


def merge(
    reports: Sequence[NodeReport],
    ttl: timedelta,
    mapped_model: str | None,
    *,
    any_source_revives: bool,
) -> Merged:
    """The best source defines the node, and the others only fill its gaps.

    Where the broker picks devices, a lower source never takes over from one that fell silent:
    the agent that would run the jobs is gone.
    """
    if any_source_revives:
        reports = _live(reports, ttl, max(map(_time, reports)))
    ranked = sorted(reports, key=lambda report: (_rank(report), _time(report)), reverse=True)
    live = _live(ranked, ttl, _time(ranked[0]))
    definer = next((report for report in live if report.gpus is not None), live[0])
    lower = [report for report in live if _rank(report) < _rank(definer) and report.gpus]

    def first(field: str) -> Any:
        return next((value for r in live if (value := getattr(r, field)) is not None), None)

    devices = (_filled(device, definer, lower, mapped_model) for device in definer.gpus or ())
    facts = Facts(
        source=f"{definer.source}",
        cpus=first("cpus"),
        memory_mib=first("memory_mib"),
        cpu_arch=first("cpu_arch"),
        runtimes=first("runtimes") or None,
        unavailable=first("unavailable"),
        gpus=None if definer.gpus is None else tuple(devices),
    )
    used_mib = {device.id: device.used_mib for device in definer.gpus or ()}
    return Merged(facts, min(_time(live[0]), _time(definer)), used_mib, _time(definer))


def _rank(report: NodeReport) -> int:
    return 1 if report.source == "measured" else 0


def _time(report: NodeReport) -> datetime:
    assert report.observed_at
    return report.observed_at


def _live(reports: Iterable[NodeReport], ttl: timedelta, at: datetime) -> list[NodeReport]:
    return [report for report in reports if at - _time(report) < ttl]


def _filled(
    device: Device, definer: NodeReport, lower: Sequence[NodeReport], mapped_model: str | None
) -> DeviceFacts:
    model_source: str | None = definer.source if names_a_model(device.model) else None
    for report in lower:
        if other := _same_card(device, report):
            gaps = {name: getattr(other, name) for name in _GAPS if getattr(device, name) is None}
            device = replace(device, **gaps)
            if not model_source and names_a_model(other.model):
                device, model_source = replace(device, model=other.model), report.source
    if not model_source and mapped_model:
        device, model_source = replace(device, model=mapped_model), "node_map"
    return DeviceFacts(f"{device.id}", _classify(_anonymous(device)), device.healthy, model_source)


def _same_card(device: Device, report: NodeReport) -> Device | None:
    """Sources number their devices differently, so only a report of one kind of card can help."""
    kinds = {_anonymous(other) for other in report.gpus or ()}
    if len(kinds) != 1:
        return None
    [other] = kinds
    if other.mig != device.mig:
        return None
    if names_a_model(device.model) and names_a_model(other.model):
        ours, theirs = read_name(device.model or ""), read_name(other.model or "")
        if (ours.card or ours.words, ours.is_vgpu) != (theirs.card or theirs.words, theirs.is_vgpu):
            return None
    return other


def _anonymous(device: Device) -> Device:
    return replace(device, id=None, used_mib=None, healthy=True)


_classify = lru_cache(maxsize=4096)(classify)


def differences(before: Facts | None, after: Facts) -> list[str]:
    """What changed, in words."""
    before = before or Facts(after.source)
    lines = list(_changed_fields(before, after, skip="gpus"))
    old = {gpu.id: gpu for gpu in before.gpus or ()}
    new = {gpu.id: gpu for gpu in after.gpus or ()}
    changes = Counter(f"gone: {gpu.gpu_class.title}" for gpu in old.values() if gpu.id not in new)
    for gpu in new.values():
        if was := old.get(gpu.id):
            changes.update(_changed_fields(was, gpu, skip="gpu_class"))
            changes.update(_changed_fields(was.gpu_class, gpu.gpu_class))
        else:
            changes[f"added: {gpu.gpu_class.title}"] += 1
    return lines + [f"{n} GPU{'s' * (n > 1)} {change}" for change, n in changes.items()]


def _changed_fields(before: Struct, after: Struct, skip: str = "") -> Iterator[str]:
    for name, new in asdict(after).items():
        if name != skip and (old := getattr(before, name)) != new:
            yield f"{name}: {_shown(old)} -> {_shown(new)}"


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value)
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else f"{value}"
