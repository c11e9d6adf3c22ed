"""Our own node report, or a list of them, as JSON."""

from gpubroker.decoding import convert, convert_each, decode_json
from gpubroker.formats.fields import MOST_ENTRIES, outline
from gpubroker.formats.inventory import ImportOptions, Inventory
from gpubroker.hardware.report import NodeReport


def recognises(text: str) -> bool:
    return not outline(text).keys().isdisjoint({"node", "gpus", "accelerators"})


def read(text: str, options: ImportOptions) -> Inventory:
    data = decode_json(text)
    if isinstance(data, list):
        return Inventory(convert_each(data, NodeReport, MOST_ENTRIES))
    if isinstance(data, dict) and options.node:
        data = {"node": options.node} | data
    return Inventory([convert(data, NodeReport)])
