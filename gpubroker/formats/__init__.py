"""One reader for each tool that describes hardware. Pure."""

import re
from dataclasses import replace
from typing import Protocol

from msgspec import structs, to_builtins

from gpubroker.decoding import check_value_count, convert, decode_text
from gpubroker.errors import InvalidInput, in_field, quoted, unknown
from gpubroker.formats import (
    amd_smi,
    cric,
    kubernetes,
    node_map,
    nvidia_csv,
    nvidia_xml,
    report,
    rocm_smi,
    slurm,
    unread,
)
from gpubroker.formats.inventory import ImportOptions, Inventory, SiteDeclaration
from gpubroker.hardware.names import names_a_model, read_name
from gpubroker.hardware.report import NodeReport, Source, normalised

__all__ = ["READERS", "ImportOptions", "Inventory", "Reader", "SiteDeclaration", "read_file"]


class Reader(Protocol):
    def recognises(self, text: str) -> bool: ...
    def read(self, text: str, options: ImportOptions) -> Inventory: ...


# The first to recognise a file reads it, so the least distinctive formats come last.
READERS: dict[str, Reader] = {
    "nvidia-smi-xml": nvidia_xml,
    "nvidia-smi-csv": nvidia_csv,
    "kubernetes": kubernetes,
    "slurm": slurm,
    "rocm-smi": rocm_smi,
    "amd-smi": amd_smi,
    "report": report,
    "cric": cric,
    "node-map": node_map,
}

# A few bytes such as `gpu:256` make many devices, so a limit on size does not bound the work.
MOST_GPUS_PER_FILE = 250_000
# The wordiest of these takes 120 kB and 5,000 values over a GPU.
_OF_ONE_NODE = ("nvidia-smi-xml", "nvidia-smi-csv", "rocm-smi", "amd-smi")
_MOST_MIB_FOR_ONE_NODE, _MOST_VALUES_FOR_ONE_NODE = 16, 700_000

# What a terminal adds above a tool's output: the prompt with the command, and warnings.
_PREAMBLE = re.compile(
    r"\s*+(?:(?:warning\b|(?:\[\w+@[^]\n]*\]|[\w@:~/.-]*)[$#] ).*\n\s*+)*+", re.IGNORECASE
)


def read_file(
    data: bytes, options: ImportOptions, format_name: str | None = None
) -> tuple[str, Inventory]:
    """The file's format and what it holds, with every report checked and normalised."""
    check_value_count(data)
    text = _PREAMBLE.sub("", decode_text(data), count=1)
    if not text:
        raise InvalidInput("the file is empty")
    if format_name is None:
        format_name = _recognise(text)
    elif format_name not in READERS:
        raise unknown("format", format_name, READERS, "format")
    if format_name in _OF_ONE_NODE:
        _check_size_for_one_node(data)
    inventory = READERS[format_name].read(text, options)
    if sum(len(node.gpus or ()) for node in inventory.nodes) > MOST_GPUS_PER_FILE:
        raise _too_many_gpus()
    nodes = _checked([_with_declared(node, options) for node in inventory.nodes])
    notes = list(inventory.notes)
    if options.accelerators and not any(_is_declared(node, options) for node in nodes):
        notes.append("the file describes its GPUs itself, so the accelerators are not used")
    if options.node and nodes and all(node.node != options.node for node in nodes):
        notes.append(f"the file names its own nodes, so {quoted(options.node)} is not used")
    if options.partition and format_name != "slurm":
        notes.append("only Slurm's files have partitions, so the whole file is read")
    return format_name, replace(inventory, nodes=nodes, notes=notes)


def _check_size_for_one_node(data: bytes) -> None:
    if len(data) > _MOST_MIB_FOR_ONE_NODE << 20:
        raise InvalidInput(f"one node's file may be {_MOST_MIB_FOR_ONE_NODE} MiB; send one sample")
    check_value_count(data, _MOST_VALUES_FOR_ONE_NODE)


def _too_many_gpus() -> InvalidInput:
    return InvalidInput(f"the file has over {MOST_GPUS_PER_FILE:,} GPUs; import it in parts")


def _with_declared(node: NodeReport, options: ImportOptions) -> NodeReport:
    """One declared type names the GPUs that the file leaves unnamed."""
    if len(options.accelerators) != 1 or not node.gpus:
        return node
    model = options.accelerators[0].type
    gpus = (
        gpu if names_a_model(gpu.model) else structs.replace(gpu, model=model) for gpu in node.gpus
    )
    return structs.replace(node, gpus=tuple(gpus))


def _is_declared(node: NodeReport, options: ImportOptions) -> bool:
    declared = {read_name(each.type).card or each.type for each in options.accelerators}
    return any(
        (read_name(gpu.model or "").card or gpu.model) in declared for gpu in node.gpus or ()
    )


def _recognise(text: str) -> str:
    for name, reader in READERS.items():
        if reader.recognises(text):
            return name
    raise unread.refusal(text)


def _checked(nodes: list[NodeReport]) -> list[NodeReport]:
    """Hold a reader's reports to the same limits as those that are sent as JSON."""
    checked: dict[tuple[str, Source | None], NodeReport] = {}
    gpus = 0
    for node in nodes:
        with in_field(node.node[:80]):
            node = normalised(convert(to_builtins(node), NodeReport))
        if (node.node, node.source) in checked:
            raise InvalidInput(f"the node {quoted(node.node)} is listed twice")
        checked[node.node, node.source] = node
        gpus += len(node.gpus or ())
        if gpus > MOST_GPUS_PER_FILE:
            raise _too_many_gpus()
    return list(checked.values())
