"""`kubectl get nodes -o json` or `-o yaml`: a Node, a list of them, or one node's labels."""

import re

from gpubroker.decoding import decode_json
from gpubroker.errors import InvalidInput, in_field, quoted
from gpubroker.formats.fields import Fields, is_json, outline, records
from gpubroker.formats.inventory import ImportOptions, Inventory
from gpubroker.formats.kubernetes.gpus import read_gpus
from gpubroker.formats.kubernetes.node import Node
from gpubroker.formats.yaml_tree import decode_yaml
from gpubroker.hardware.report import NodeReport

COMMAND = "kubectl get nodes -o json"

_OBJECT_KEYS = {"apiversion", "kind", "items", "metadata"}
_LABEL_KEY = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63}){1,6}/[\w.-]+")
_YAML_KEY = re.compile(
    rf"(?im)^(- )?(apiVersion:|kind:|items:|metadata:|[\"']?{_LABEL_KEY.pattern}[\"']?: )"
)


def recognises(text: str) -> bool:
    if is_json(text):
        keys = outline(text)
        return not _OBJECT_KEYS.isdisjoint(keys) or any(map(_LABEL_KEY.fullmatch, keys))
    return _YAML_KEY.search(text[:4096]) is not None


def read(text: str, options: ImportOptions) -> Inventory:
    is_yaml = not is_json(text)
    nodes = []
    for document in filter(None, decode_yaml(text)) if is_yaml else [decode_json(text)]:
        for record in records(document):
            if is_yaml:
                _check_yaml_is_whole(record)
            nodes += _nodes(record, options)
    if not nodes:
        raise InvalidInput(f"the file lists no node; run {COMMAND}")

    reports = []
    notes: list[str] = []
    for node in nodes:
        with in_field(node.name[:80]):
            reports.append(_report(node, options))
        notes += (f"{node.name}: {note}" for note in node.notes)
    return Inventory(reports, notes)


def _check_yaml_is_whole(record: Fields) -> None:
    """YAML that is cut at a line's end still parses, but kubectl writes its keys in order."""
    is_live_node = record.text("kind") == "Node" and "creationtimestamp" in record.child("metadata")
    if "items" in record and "kind" not in record:
        raise InvalidInput("the YAML is cut off: it stops before the list's kind")
    if is_live_node and "nodeinfo" not in record.child("status"):
        raise InvalidInput("the YAML is cut off: it stops before the node's status.nodeInfo")


def _nodes(record: Fields, options: ImportOptions) -> list[Node]:
    if "items" in record:
        _check_kind(record, "List", "NodeList")
        return [_node(item) for item in record.children("items")]
    if _OBJECT_KEYS.isdisjoint(record) and any(map(_LABEL_KEY.fullmatch, record)):
        # The hostname label need not be the node's name, so a given name comes first.
        name = options.node or record.text("kubernetes.io/hostname") or options.node_name()
        return [Node(name, labels=record)]
    return [_node(record)]


def _node(record: Fields) -> Node:
    _check_kind(record, "Node")
    metadata, status = record.child("metadata"), record.child("status")
    if not (name := metadata.text("name")):
        raise metadata.error("name", f"missing, so the file may be cut off; run {COMMAND}")
    return Node(
        name,
        labels=metadata.child("labels"),
        annotations=metadata.child("annotations"),
        capacity=status.child("capacity"),
        allocatable=status.child("allocatable"),
        cpu_arch=status.child("nodeinfo").text("architecture"),
        unavailable=_unavailable(record.child("spec"), status),
    )


def _check_kind(record: Fields, *expected: str) -> None:
    kind = record.text("kind")  # the items of a NodeList have none
    if kind and kind.lower() not in map(str.lower, expected):
        raise InvalidInput(f"the file holds a {quoted(kind)}, not nodes; run {COMMAND}")


def _unavailable(spec: Fields, status: Fields) -> str | None:
    if (spec.text("unschedulable") or "").lower() == "true":
        return "cordoned"
    for condition in status.children("conditions"):
        is_ready = (condition.text("status") or "").lower() == "true"
        if (condition.text("type") or "").lower() == "ready" and not is_ready:
            return "not ready"
    return None


def _report(node: Node, options: ImportOptions) -> NodeReport:
    memory = node.usable("memory")
    return NodeReport(
        node.name,
        source="labels",
        cpus=node.usable("cpu"),
        memory_mib=None if memory is None else int(memory // 2**20),
        cpu_arch=node.labels.text("kubernetes.io/arch", "beta.kubernetes.io/arch") or node.cpu_arch,
        unavailable=node.unavailable,
        gpus=read_gpus(node, options),
    )
