"""Reads a node list and a job trace in the CSV form of Alibaba's 2023 GPU trace."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct, structs

from broker.engine.state.facts import GpuFacts, NodeFacts, SiteFacts
from broker.engine.state.fleet import Fleet
from gpubroker.decoding import Line, convert, decode_text
from gpubroker.errors import InvalidInput, in_field
from gpubroker.hardware.classes import classify
from gpubroker.hardware.report import MOST_GPUS_PER_NODE, Device, Mib
from jobs.requirements.request import JobRequest, requirement_of
from jobs.requirements.requirement import Requirement
from jobs.requirements.structured import GpuRequest

Count = Annotated[int, Meta(ge=0, le=MOST_GPUS_PER_NODE)]
Milli = Annotated[int, Meta(ge=0, le=10**9)]
Seconds = Annotated[float, Meta(ge=0, le=1e12)]

# A trace asks for fractions, so any size will do for a model that the catalogue lacks.
_STAND_IN_VRAM_MIB = 16_000
_SITE = SiteFacts(1, "trace")


class TraceNode(Struct, frozen=True):
    sn: Line
    cpu_milli: Milli
    memory_mib: Mib
    gpu: Count
    model: Line = ""


class _Pod(Struct, frozen=True):
    name: Line
    cpu_milli: Milli
    memory_mib: Mib
    num_gpu: Count
    gpu_milli: Annotated[int, Meta(ge=0, le=1000)] = 1000
    gpu_spec: Line = ""
    creation_time: Seconds | None = None
    scheduled_time: Seconds | None = None
    deletion_time: Seconds | None = None


@dataclass(frozen=True, slots=True)
class TraceJob:
    name: str
    request: JobRequest
    requirement: Requirement
    gpus: float
    arrives_at: float | None
    runs_for_s: float | None


def read_nodes(data: bytes) -> list[TraceNode]:
    rows = dict(_rows(data, TraceNode))
    nodes = list(rows.values())
    for line, node in rows.items() if any(node.model for node in nodes) else ():
        if node.gpu and not node.model:
            raise InvalidInput("unlike the others it has GPUs and no model; is it a total?", line)
    if not any(node.gpu for node in nodes):
        raise InvalidInput("no node has a GPU")
    return nodes


def read_jobs(data: bytes) -> list[TraceJob]:
    jobs = []
    for line, pod in _rows(data, _Pod):
        with in_field(line):
            jobs.append(_job(pod))
    if not any(job.gpus for job in jobs):
        raise InvalidInput("no job asks for a GPU")
    return jobs


def device_of(node: TraceNode) -> Device:
    named = Device(model=node.model or None)
    return structs.replace(named, vram_mib=classify(named).vram_mib or _STAND_IN_VRAM_MIB)


def fill(fleet: Fleet, nodes: list[TraceNode]) -> None:
    fleet.set_site(_SITE)
    class_ids: dict[str, int] = {}
    summary: dict[int, int] = {}
    for node_id, node in enumerate(nodes, 1):
        if node.gpu and node.model not in class_ids:
            class_ids[node.model] = len(class_ids) + 1
            fleet.kinds.classes[len(class_ids)] = classify(device_of(node))
        first_id = node_id * MOST_GPUS_PER_NODE
        gpus = tuple(GpuFacts(first_id + i, f"{i}", class_ids[node.model]) for i in range(node.gpu))
        for gpu in gpus:
            summary[gpu.class_id] = summary.get(gpu.class_id, 0) + 1
        fleet.set_node(
            NodeFacts(node_id, _SITE.id, node.sn, gpus, True, node.cpu_milli, node.memory_mib)
        )
    fleet.set_summary(_SITE.id, summary)


def _job(pod: _Pod) -> TraceJob:
    if pod.num_gpu and not pod.gpu_milli:
        raise InvalidInput("a job with GPUs must take some part of each", "gpu_milli")
    models = tuple(sorted({name.strip() for name in pod.gpu_spec.split("|")} - {""}))
    gpu = GpuRequest(pod.num_gpu, models=models, fraction=pod.gpu_milli / 1000)
    request = JobRequest(
        name=pod.name,
        cpus=pod.cpu_milli / 1000,
        memory_mib=pod.memory_mib,
        gpu=gpu if pod.num_gpu else None,
    )
    started = pod.creation_time if pod.scheduled_time is None else pod.scheduled_time
    ended = pod.deletion_time
    runs_for_s = None if started is None or ended is None else max(ended - started, 0)
    gpus = pod.num_gpu * pod.gpu_milli / 1000
    return TraceJob(pod.name, request, requirement_of(request), gpus, pod.creation_time, runs_for_s)


def _rows[S: Struct](data: bytes, kind: type[S]) -> Iterator[tuple[str, S]]:
    text = decode_text(data)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    try:
        rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        header = [name.lower() for name in next(rows, [])]
        if missing := [f.name for f in structs.fields(kind) if f.required and f.name not in header]:
            raise InvalidInput(
                f"the first line must name the columns; it lacks {', '.join(missing)}"
            )
        for row in rows:
            with in_field(line := f"line {reader.line_num}"):
                if len(row) != len(header):
                    raise InvalidInput(f"it has {len(row)} cells, and the header has {len(header)}")
                cells = {name: cell for name, cell in zip(header, row, strict=True) if cell}
                item = convert(cells, kind, from_text=True)
            yield line, item
    except csv.Error as error:
        raise InvalidInput(f"{error}", f"line {reader.line_num}") from None
