"""Calls to the readers, and one small file of each format."""

import json

import pytest
import yaml

from gpubroker.errors import InvalidInput
from gpubroker.formats import ImportOptions, read_file


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def read(content, format_name=None, **options):
    options = ImportOptions(**{"node": "wrk-1", **options})
    return read_file(as_bytes(content), options, format_name)[1]


def only_node(content, **options):
    (node,) = read(content, **options).nodes
    return node


def gpus(content, **options):
    return only_node(content, **options).gpus


def refusal(content, **options):
    with pytest.raises(InvalidInput) as caught:
        read(content, **options)
    return str(caught.value)


def xml_card(uuid="GPU-aa", name="NVIDIA L40S", total="46068 MiB", extra="", bus="0000:01:00.0"):
    return f"""<gpu id="{bus}">
      <product_name>{name}</product_name>
      <uuid>{uuid}</uuid>{extra}
      <fb_memory_usage><total>{total}</total><used>7 MiB</used></fb_memory_usage>
    </gpu>"""


def xml_log(*cards, host="<driver_version>550.90.07</driver_version>"):
    return f"""<?xml version="1.0" ?>
    <!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
    <nvidia_smi_log>{host}{"".join(cards)}</nvidia_smi_log>\n"""


def kube_node(labels=None, resources=None, allocatable=None, name="k1", **parts):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels or {}}}
    if resources is not None:
        capacity = {"cpu": "32", "memory": "256Gi", **resources}
        node["status"] = {"capacity": capacity, "allocatable": capacity | (allocatable or {})}
    for part, values in parts.items():
        node[part] = node.get(part, {}) | values
    return node


def gfd(product="NVIDIA-A30", **facts):
    """GPU Feature Discovery's labels."""
    facts = {"product": product, "memory": 24576, **facts}
    return {f"nvidia.com/gpu.{fact}": str(value) for fact, value in facts.items()}


def live_kube_node(name="k1"):
    """With the fields that an API server always adds."""
    return kube_node(
        gfd(count=16),
        {"nvidia.com/gpu": "16"},
        name=name,
        metadata={"creationTimestamp": "2027-01-01T00:00:00Z"},
        status={
            "conditions": [{"status": "False", "type": "Ready"}],
            "nodeInfo": {"architecture": "amd64"},
        },
    )


def slurm_node(name="s1", gres="gpu:a30:2", **fields):
    facts = {"state": ["IDLE"], "cpus": 48, "real_memory": 192000, "partitions": ["gpu"]}
    return {"name": name, "gres": gres, **facts, **fields}


def rocm_card(**fields):
    return {
        "Card Series": "AMD Instinct MI210",
        "VRAM Total Memory (B)": str(65520 * 2**20),
        "VRAM Total Used Memory (B)": str(11 * 2**20),
        "GFX Version": "gfx90a",
        **fields,
    }


def amd_card(index=0, **parts):
    return {
        "gpu": index,
        "asic": {"market_name": "AMD Instinct MI300X", "target_graphics_version": "gfx942"},
        "driver": {"version": "6.10.5"},
        "vram": {"size": {"value": 196592, "unit": "MB"}},
        **parts,
    }


CSV = (
    "index, uuid, name, memory.total [MiB], compute_cap, count, driver_version\n"
    "0, GPU-aa, NVIDIA A30, 24576 MiB, 8.0, 2, 550.90.07\n"
    "1, GPU-bb, Tesla T4, 15360 MiB, 7.5, 2, 550.90.07\n"
)
_KUBE_LIST = {"apiVersion": "v1", "items": [live_kube_node(), live_kube_node("k2")], "kind": "List"}

JSON_EXAMPLES = {
    "kubernetes": _KUBE_LIST,
    "slurm": {"nodes": [slurm_node(), slurm_node("s2", state=["DOWN"], reason="fan")]},
    "rocm-smi": {"card0": rocm_card(), "system": {"Driver version": "6.8.5"}},
    "amd-smi": {"gpu_data": [amd_card(0), amd_card(1)]},
    "cric": {"Q1": {"status": "online", "architectures": [{"type": "gpu", "vendor": ["excl"]}]}},
    "report": [{"node": "r1", "gpus": [{"model": "T4", "cuda": "12.4"}]}],
    "node-map": {"wrk-1": "Tesla-T4", "wrk-2": "NVIDIA-A30"},
}
# Each is a format's name and a file's text.
EXAMPLES = {
    "xml": ("nvidia-smi-xml", xml_log(xml_card(), xml_card("GPU-bb", bus="0000:02:00.0"))),
    "csv": ("nvidia-smi-csv", CSV),
    "yaml list": ("kubernetes", yaml.safe_dump(_KUBE_LIST)),
    "yaml node": ("kubernetes", yaml.safe_dump(live_kube_node())),
    **{name: (name, json.dumps(data, indent=1) + "\n") for name, data in JSON_EXAMPLES.items()},
}
