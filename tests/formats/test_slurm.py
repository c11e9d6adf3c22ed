import pytest

from gpubroker.hardware.report import Device, NodeReport
from tests.formats.support import gpus, only_node, read, refusal, slurm_node


def listing(*nodes):
    return {"meta": {}, "errors": [], "nodes": nodes}


def test_a_node_less_what_the_system_keeps():
    node = slurm_node(effective_cpus=46, specialized_memory=2000, architecture="x86_64")
    assert only_node(listing(node)) == NodeReport(
        "s1",
        source="declared",
        cpus=46,
        memory_mib=190000,
        cpu_arch="x86_64",
        gpus=(Device("0", model="a30"), Device("1", model="a30")),
    )


def test_memory_that_was_never_configured_is_unknown():
    assert only_node(listing(slurm_node(real_memory=1))).memory_mib is None


@pytest.mark.parametrize(
    ("gres", "models"),
    [
        ("", []),
        ("(null)", []),
        ("gpu", [None]),
        ("gpu:2", [None, None]),
        ("gpu:t4", ["t4"]),
        ("gpu:3090:1", ["3090"]),
        ("gpu:t4:1(S:0,2-3),gpu:a30:2(S:1)", ["t4", "a30", "a30"]),
        ("gpu:t4:no_consume:1,gpu:no_consume:1", ["t4", None]),
        ("gres/gpu:t4:1,shard:t4:8,mps:100,gpu_mem:16G", ["t4"]),
    ],
)
def test_gres(gres, models):
    assert [gpu.model for gpu in gpus(listing(slurm_node(gres=gres)))] == models


def test_a_type_that_names_a_profile_is_a_mig_instance():
    node = slurm_node(gres="gpu:a100:1,gpu:nvidia_a100_3g.20gb:1")
    assert [gpu.mig for gpu in gpus([node])] == [False, True]


def test_a_node_without_the_gres_field_says_nothing_of_gpus():
    assert gpus(listing({"name": "s1", "state": "idle"})) is None


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"state": ["ALLOCATED", "COMPLETING"]}, None),
        ({"state": ["IDLE", "CLOUD", "POWERED_DOWN"]}, None),
        ({"state": ["MIXED", "DRAIN"], "reason": "bad\nfan"}, "drained: bad fan"),
        ({"state": ["IDLE", "NOT_RESPONDING"]}, "not responding"),
        ({"state": "down", "state_flags": []}, "down"),
        ({"state": "idle", "state_flags": ["DRAIN"]}, "drained"),
    ],
)
def test_states_in_old_and_new_schemas(fields, expected):
    assert only_node(listing(slurm_node(**fields))).unavailable == expected


def test_a_partition_picks_its_nodes():
    cluster = listing(slurm_node(), slurm_node("s2", partitions=["debug", "big"]))
    assert [node.node for node in read(cluster, partition="big").nodes] == ["s2"]
    assert "did you mean 'debug'?" in refusal(cluster, partition="debg")


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (listing(), {}, "lists no node"),
        ({"nodes": [], "errors": [{"error": "Access denied"}]}, {}, "'Access denied'"),
        (listing(slurm_node(gres="gpu:t4:many")), {}, "nodes[0].gres: expected gpu:COUNT"),
        (listing(slurm_node(gres="gpu:999999999")), {}, "256 GPUs"),
        (listing({"name": "s1"}), {}, "nodes[0].state"),
        (listing(slurm_node(partitions=[])), {"partition": "gpu"}, "which partition"),
    ],
)
def test_bad_files(content, options, cause):
    assert cause in refusal(content, **options)
