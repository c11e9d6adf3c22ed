"""The two bodies that PanDA's pilot sends about a worker node.

Fields that we do not use are ignored, because pilots gain new ones with each release.
"""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from gpubroker.decoding import Line, Name, convert
from gpubroker.errors import in_field
from gpubroker.hardware.names import read_name
from gpubroker.hardware.report import (
    MOST_GPUS_PER_NODE,
    Cpus,
    Device,
    Mib,
    NodeReport,
    normalised,
    stated,
)
from gpubroker.hardware.versions import parse_version


@dataclass(frozen=True)
class PilotReport:
    facility: str  # the pilot's `site`, which is CRIC's `atlas_site`
    queue: str | None
    report: NodeReport


class _Host(Struct, kw_only=True):
    site: Name
    host_name: Line

    def node(self) -> str:
        """HTCondor puts the slot in front: `slot1_2@host`, or `slot1@glidein_7@host`."""
        with in_field("host_name"):
            return convert(self.host_name.rpartition("@")[2].strip(), Name)


class _WorkerNode(_Host):
    panda_queue: Line | None = None
    n_logical_cpus: Cpus | None = None
    cpu_architecture: Line | None = None
    total_memory: Mib | None = None


class _WorkerNodeGpu(_Host):
    vendor: Line
    model: Line
    count: Annotated[int, Meta(ge=0, le=MOST_GPUS_PER_NODE)]
    vram: Mib | None = None
    architecture: Line | None = None
    framework: Line | None = None
    framework_version: Line | None = None
    driver_version: Line | None = None


def read_worker_node(data: object) -> PilotReport:
    """The body of `update_worker_node`: the host's facts, and the queue that it serves."""
    body = convert(data, _WorkerNode)
    with in_field("panda_queue"):
        queue = stated(body.panda_queue)
        queue = queue and convert(queue, Name)
    report = NodeReport(
        body.node(),
        # The pilot sends 0 for what it could not read.
        cpus=body.n_logical_cpus or None,
        memory_mib=body.total_memory or None,
        cpu_arch=body.cpu_architecture,
    )
    return PilotReport(body.site, queue, normalised(report))


def read_worker_node_gpu(data: object) -> PilotReport:
    """The body of `update_worker_node_gpu`: one description for all of the host's GPUs."""
    body = convert(data, _WorkerNodeGpu)
    is_cuda = (stated(body.framework) or "CUDA").upper() == "CUDA"
    device = Device(
        vendor=body.vendor,
        model=body.model,
        vram_mib=body.vram,
        # The pilot guesses this from the name, and the catalogue knows better.
        microarchitecture=None if read_name(body.model).card else body.architecture,
        cuda=_version(body.framework_version, "framework_version") if is_cuda else None,
        driver=_version(body.driver_version, "driver_version"),
    )
    report = NodeReport(body.node(), gpus=(device,) * body.count)
    return PilotReport(body.site, None, normalised(report))


def _version(text: str | None, field: str) -> str | None:
    """Checked here, so that an error names the pilot's field and not ours."""
    if version := stated(text):
        with in_field(field):
            parse_version(version)
    return version
