"""This node's report, and how a job is pointed at its GPUs."""

import logging
import platform
import threading
from typing import NamedTuple

from msgspec.structs import replace

from gpubroker.errors import CannotStart
from gpubroker.executor import allowance
from gpubroker.executor.environment import GPU_VARIABLES
from gpubroker.executor.vendor_tools import ToolFailed, installed_tools
from gpubroker.hardware.report import Device, NodeReport, Runtime

logger = logging.getLogger(__name__)


class Chosen(NamedTuple):
    variables: dict[str, str]
    vendor: str | None = None
    vram_mib: int | None = None


class Hardware:
    def __init__(
        self,
        node: str,
        runtimes: tuple[Runtime, ...],
        tool_timeout_s: float,
        cpus: float | None,
        memory_mib: int | None,
    ) -> None:
        self.runtimes = runtimes
        self._tools = installed_tools(tool_timeout_s)
        self._cards: dict[str, list[list[Device]]] = {}  # by tool
        self._has_looked = threading.Event()
        self.report = NodeReport(
            node,
            cpus=allowance.cpus() if cpus is None else cpus,
            memory_mib=allowance.memory_mib() if memory_mib is None else memory_mib,
            cpu_arch=platform.machine(),
            runtimes=self.runtimes,
            gpus=(),
        )

    def look(self) -> None:
        """A tool that fails leaves its GPUs as last seen, but unhealthy."""
        for tool in self._tools:
            try:
                self._cards[tool.name] = tool.cards()
            except ToolFailed as error:
                logger.warning("%s; its GPUs take no work until it answers", error)
                last_seen = self._cards.get(tool.name, [])
                self._cards[tool.name] = [
                    [replace(d, healthy=False) for d in card] for card in last_seen
                ]
        gpus = tuple(gpu for cards in self._cards.values() for gpu in allowance.visible(cards))
        self.report = replace(self.report, gpus=gpus)
        self._has_looked.set()

    def chosen(self, device_ids: list[str]) -> Chosen:
        self._has_looked.wait()
        variables = dict.fromkeys(GPU_VARIABLES, "")
        offered = {device.id: device for device in self.report.gpus or ()}
        for missing in set(device_ids).difference(offered):
            raise CannotStart(f"this node no longer has the GPU {missing}")
        if not device_ids:
            return Chosen(variables)
        first = offered[device_ids[0]]
        selection = ",".join(map(self._selector, device_ids))
        if first.vendor == "AMD":
            # HIP obeys CUDA's variable too, and an empty one would hide these GPUs.
            variables = {"ROCR_VISIBLE_DEVICES": selection}
        else:
            variables |= {"CUDA_VISIBLE_DEVICES": selection, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return Chosen(
            variables, first.vendor, first.vram_mib if isinstance(first.vram_mib, int) else None
        )

    def _selector(self, device_id: str) -> str:
        """The UUID, or the index of a card that has none."""
        if device_id.startswith(("GPU-", "MIG-")):
            return device_id
        places = ((i, card) for cards in self._cards.values() for i, card in enumerate(cards))
        return next(f"{index}" for index, card in places if card[0].id == device_id)
