"""What people write themselves: node reports, the node map and accelerators."""

import pytest

from gpubroker.errors import InvalidInput
from gpubroker.formats.accelerators import parse_accelerator
from gpubroker.formats.node_map import read_node_map
from gpubroker.hardware.report import Accelerator, Device
from tests.formats.support import only_node, read, refusal


def test_reports_keep_their_own_source():
    nodes = read([{"node": "a", "gpus": []}, {"node": "b", "accelerators": [{"type": "T4"}]}]).nodes
    assert [(node.source, node.gpus) for node in nodes] == [
        ("measured", ()),
        ("declared", (Device("0", model="T4"),)),
    ]


def test_a_report_without_a_name_takes_the_given_one():
    assert only_node({"gpus": []}).node == "wrk-1"


def test_a_misspelt_field_in_a_report_is_an_error():
    assert "[1].gpus[0].modle" in refusal([{"node": "a"}, {"node": "b", "gpus": [{"modle": "T4"}]}])


def test_the_node_map():
    inventory = read({"wrk-1": " Tesla-T4 ", "wrk-2": "Prototype X"})
    assert inventory.node_map == {"wrk-1": "Tesla-T4", "wrk-2": "Prototype X"}
    assert inventory.nodes == []


@pytest.mark.parametrize("content", [{}, {"error": "forbidden"}])
def test_an_object_that_names_no_gpu_is_a_map_only_when_called_one(content):
    assert "not recognised" in refusal(content)
    assert read(content, format_name="node-map").node_map == content


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (["wrk-1"], "expected node names"),
        ({"wrk 1": "T4"}, "wrk 1: use letters"),
        ({"wrk-1": 4}, "wrk-1: expected `str`"),
        ({"wrk-1": ""}, "wrk-1: give the node's GPU model"),
        ({"wrk-1": "T4", "wrk-1 ": "L4"}, "listed twice"),
    ],
)
def test_bad_node_maps(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_node_map(data)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("type=t4,count=2", Accelerator("t4", 2)), (" Type = t4 ", Accelerator("t4", 1))],
)
def test_accelerators(text, expected):
    assert parse_accelerator(text) == expected


@pytest.mark.parametrize("text", ["t4", "count=2", "type=t4,count=0", "type=t4,type=l4"])
def test_bad_accelerators(text):
    with pytest.raises(InvalidInput, match=r"^accelerator"):
        parse_accelerator(text)
