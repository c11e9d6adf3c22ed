"""Asks the vendors' tools which GPUs this machine has."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from itertools import groupby

from msgspec.structs import replace

from gpubroker.errors import InvalidInput
from gpubroker.formats import read_file
from gpubroker.formats.inventory import ImportOptions
from gpubroker.hardware.report import Device

_NVIDIA = ["nvidia-smi", "-q", "-x"]
# rocm-smi comes first because only it gives the memory in use.
_AMD = (
    [
        "rocm-smi",
        "--json",
        "--showproductname",
        "--showmeminfo",
        "vram",
        "--showdriverversion",
        "--showuniqueid",
        "--showbus",
    ],
    ["amd-smi", "static", "--json"],
)


class ToolFailed(Exception):
    pass


class VendorTool:
    def __init__(self, command: list[str], timeout_s: float) -> None:
        self._command, self._timeout_s = command, timeout_s
        self._hung: subprocess.Popen[bytes] | None = None
        self.name = command[0]

    def cards(self) -> list[list[Device]]:
        """Each card's devices, in the order of the indexes that CUDA and ROCm use."""
        try:
            _, inventory = read_file(self._run(self._command), ImportOptions("here"))
        except InvalidInput as error:
            raise ToolFailed(f"{self.name} printed something unreadable: {error}") from None
        devices = [device for report in inventory.nodes for device in report.gpus or ()]
        cards = [list(group) for _, group in groupby(devices, lambda d: f"{d.id}".split("/")[0])]
        if self._command is _NVIDIA and any(device.mig for device in devices):
            listing = self._run([self.name, "-L"]).decode(errors="replace")
            return [_with_mig_uuids(card, listing) for card in cards]
        return cards

    def _run(self, command: list[str]) -> bytes:
        # A tool stuck in the driver cannot be killed, and more of them would only pile up.
        if self._hung and self._hung.poll() is None:
            raise ToolFailed(f"{self.name} is still hung")
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise ToolFailed(f"{self.name} would not start: {error.strerror}") from None
        try:
            output, complaint = process.communicate(timeout=self._timeout_s)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            self._hung = process
            raise ToolFailed(f"{self.name} did not answer within {self._timeout_s:g} s") from None
        # With one bad card nvidia-smi exits non-zero, yet still describes the others.
        if process.returncode and not output.lstrip().startswith((b"<", b"{")):
            raise ToolFailed(
                f"{self.name} failed: {(output + complaint).decode(errors='replace').strip()[:200]}"
            )
        return output


def installed_tools(timeout_s: float) -> list[VendorTool]:
    choices = ([c for c in commands if shutil.which(c[0])] for commands in ([_NVIDIA], _AMD))
    return [VendorTool(commands[0], timeout_s) for commands in choices if commands]


def _with_mig_uuids(card: list[Device], listing: str) -> list[Device]:
    """`nvidia-smi -L` lists a card's instances in the order of the XML, which lacks their UUIDs."""
    card_id = f"{card[0].id}".split("/")[0].removeprefix("MIG-")
    below = re.search(rf"\(UUID: {re.escape(card_id)}\)((?:\s+MIG .*)+)", listing)
    uuids = re.findall(r"\(UUID: (\S+)\)", below[1]) if below else []
    if len(uuids) != len(card):
        return card  # CUDA takes the older form of id too
    return [replace(device, id=uuid) for device, uuid in zip(card, uuids, strict=True)]
