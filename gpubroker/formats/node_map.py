"""The node map: a JSON object from node name to GPU model."""

from itertools import islice

from gpubroker.decoding import Line, Name, convert, decode_json
from gpubroker.errors import InvalidInput, in_field
from gpubroker.formats.fields import check_length, is_json, outline
from gpubroker.formats.inventory import ImportOptions, Inventory
from gpubroker.hardware.names import read_name
from gpubroker.hardware.report import stated

_VALUES_TO_LOOK_AT = 1000


def recognises(text: str) -> bool:
    """A map replaces the old one, so half its values must be GPUs: `{"error": "..."}` is none."""
    first = islice(outline(text).values(), _VALUES_TO_LOOK_AT)
    values = [bytes(value)[:255].decode(errors="ignore") for value in first]
    names = (value for value in values if value.startswith('"'))
    is_flat = not any(is_json(value) for value in values)
    cards = sum(bool(read_name(name).card) for name in names)
    return is_flat and 2 * cards >= len(values) > 0 and "model" not in outline(text)


def read(text: str, options: ImportOptions) -> Inventory:
    return Inventory(node_map=read_node_map(decode_json(text)))


def read_node_map(data: object) -> dict[str, str]:
    if not isinstance(data, dict):
        raise InvalidInput('expected node names and their GPU models, as in {"wrk-1": "Tesla-T4"}')
    check_length(data)
    models = {}
    for node, value in data.items():
        with in_field(repr(node[:80])[1:-1]):
            name = convert(node.strip(), Name)
            if name in models:
                raise InvalidInput("this node is listed twice")
            if not (model := stated(convert(value, Line))):
                raise InvalidInput("give the node's GPU model, or leave the node out")
            models[name] = model
    return models
