"""`scontrol show nodes --json`, and slurmrestd's `/nodes`."""

import re

from gpubroker.decoding import decode_json
from gpubroker.errors import InvalidInput, quoted, unknown
from gpubroker.formats.devices import check_gpu_count, copies
from gpubroker.formats.fields import Fields, outline, records
from gpubroker.formats.inventory import ImportOptions, Inventory
from gpubroker.hardware.names import read_name
from gpubroker.hardware.report import Device, NodeReport

COMMAND = "scontrol show nodes --json (before Slurm 23.02, sinfo --json)"

# A powered-down node is missing on purpose: Slurm starts it when a job needs it.
_UNAVAILABLE_STATES = {
    "DOWN": "down",
    "DRAIN": "drained",
    "DRAINED": "drained",
    "DRAINING": "drained",
    "FAIL": "failing",
    "ERROR": "in error",
    "NOT_RESPONDING": "not responding",
    "INVALID_REG": "registered with other resources than configured",
    "MAINTENANCE": "in maintenance",
    "REBOOT_ISSUED": "rebooting",
    "FUTURE": "not yet in service",
}
_LONGEST_REASON = 200

_SOCKETS = re.compile(r"\([^()]*\)")  # "(S:0,2-3)" holds commas and colons of its own
_GPU_GRES = re.compile(
    r"gpu(?::(?![0-9]+$|no_consume)(?P<type>[^:()]+))?(?::no_consume)?(?::(?P<count>[0-9]{1,9}))?",
    re.IGNORECASE,
)


def recognises(text: str) -> bool:
    return not outline(text).keys().isdisjoint({"nodes", "gres"})


def read(text: str, options: ImportOptions) -> Inventory:
    nodes = records(decode_json(text))
    if nodes and "gres" not in nodes[0]:
        _check_for_errors(nodes[0])
        nodes = nodes[0].children("nodes")
    if not nodes:
        raise InvalidInput(f"the file lists no node; run {COMMAND}")
    if options.partition:
        nodes = _in_partition(nodes, options.partition)
    return Inventory([_report(node) for node in nodes])


def _check_for_errors(answer: Fields) -> None:
    for error in answer.children("errors"):
        cause = error.text("description", "error") or "no cause given"
        raise InvalidInput(f"Slurm answered with an error: {quoted(cause)}")


def _in_partition(nodes: list[Fields], partition: str) -> list[Fields]:
    if chosen := [node for node in nodes if partition in node.texts("partitions")]:
        return chosen
    if known := sorted({name for node in nodes for name in node.texts("partitions")}):
        raise unknown("partition", partition, known, "partition")
    raise InvalidInput("the file does not say which partition a node is in", "partition")


def _report(node: Fields) -> NodeReport:
    if not (name := node.text("name")) or "state" not in node:
        raise node.error("state" if name else "name", f"this field is missing; run {COMMAND}")
    return NodeReport(
        name,
        source="declared",
        cpus=node.number("effective_cpus") or node.number("cpus") or None,
        memory_mib=_memory_mib(node),
        cpu_arch=node.text("architecture"),
        unavailable=_unavailable(node),
        gpus=_gpus(node) if "gres" in node else None,
    )


def _memory_mib(node: Fields) -> int | None:
    total = node.number("real_memory") or 0
    if total <= 1:  # what Slurm shows when slurm.conf gives no RealMemory
        return None
    return max(0, total - (node.number("specialized_memory") or 0))


def _unavailable(node: Fields) -> str | None:
    # Up to API v0.0.38 the state is one word and its flags are listed apart.
    states = {state.upper() for state in node.texts("state") + node.texts("state_flags")}
    for state, wording in _UNAVAILABLE_STATES.items():
        if state in states:
            reason = "".join(filter(str.isprintable, node.text("reason") or ""))
            return f"{wording}: {reason[:_LONGEST_REASON]}" if reason else wording
    return None


def _gpus(node: Fields) -> tuple[Device, ...]:
    devices: list[Device] = []
    for entry in _SOCKETS.sub("", node.text("gres") or "").split(","):
        entry = re.sub(r"(?i)^gres[:/]", "", entry.strip())
        if entry.partition(":")[0].lower() != "gpu":  # `shard` and `mps` divide the same cards
            continue
        if not (gres := _GPU_GRES.fullmatch(entry)):
            raise node.error("gres", f"expected gpu:COUNT or gpu:TYPE:COUNT, not {quoted(entry)}")
        device = Device(model=gres["type"], mig=read_name((gres["type"] or "")[:255]).is_mig)
        devices += copies(device, int(gres["count"] or 1))
        check_gpu_count(len(devices))
    return tuple(devices)
