import pytest
import yaml

from gpubroker.hardware.report import UNREADABLE, Accelerator, Device
from tests.formats.support import gfd, gpus, kube_node, only_node, read, refusal

GPU = "nvidia.com/gpu"
GKE = {"cloud.google.com/gke-accelerator": "nvidia-tesla-t4"}
KARPENTER = {
    "karpenter.k8s.aws/instance-gpu-name": "l4",
    "karpenter.k8s.aws/instance-gpu-count": "4",
    "karpenter.k8s.aws/instance-gpu-memory": "22888",
    "karpenter.k8s.aws/instance-gpu-manufacturer": "nvidia",
}
SLICES = {"nvidia.com/mig-1g.6gb.count": "2", "nvidia.com/mig-1g.6gb.memory": "5952"}
NODE = kube_node(gfd(count=2), {GPU: "2"})


@pytest.mark.parametrize(
    "content",
    [
        {"kind": "List", "items": [NODE]},
        {"kind": "NodeList", "items": [{"metadata": NODE["metadata"], "status": NODE["status"]}]},
        [NODE],
        yaml.safe_dump(NODE),
        "# our cluster\n---\n" + yaml.safe_dump(NODE) + "---\n",
        yaml.safe_dump({"apiVersion": "v1", "items": [NODE], "kind": "List"}),
    ],
)
def test_every_wrapping_gives_the_same_node(content):
    assert only_node(content) == only_node(NODE)


@pytest.mark.parametrize("dump", [dict, yaml.safe_dump])
def test_a_bare_label_map_takes_the_given_name_or_its_hostname(dump):
    labels = dump(gfd(count=2) | {"kubernetes.io/hostname": "h1"})
    assert (only_node(labels).node, only_node(labels, node=None).node) == ("wrk-1", "h1")
    assert len(gpus(labels)) == 2


def test_host_facts_are_what_is_allocatable():
    usable = {"cpu": "31500m", "memory": "8388608Ki"}
    node = only_node(kube_node({"kubernetes.io/arch": "arm64"}, {}, usable))
    assert (node.source, node.cpus, node.memory_mib) == ("labels", 31.5, 8192)
    assert node.cpu_arch == "aarch64"


@pytest.mark.parametrize(
    ("quantity", "mib"), [("1.5Gi", 1536), ("2G", 1907), ("1e9", 953), ("1073741824000m", 1024)]
)
def test_quantities(quantity, mib):
    assert only_node(kube_node({}, {"memory": quantity})).memory_mib == mib


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"spec": {"unschedulable": True}}, "cordoned"),
        ({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, "not ready"),
        ({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, None),
        ({"status": {"conditions": [{"type": "DiskPressure", "status": "False"}]}}, None),
    ],
)
def test_unavailable(parts, expected):
    node = only_node(kube_node(gfd(count=2), **parts))
    assert (node.unavailable, len(node.gpus)) == (expected, 2)


@pytest.mark.parametrize(
    "versions",
    [
        {"driver-version.full": "550.90.07", "runtime-version.full": "12.10"},
        {"driver.major": "550", "driver.minor": "90", "driver.rev": "07"}
        | {"runtime.major": "12", "runtime.minor": "10"},
    ],
)
def test_feature_discovery_old_and_new(versions):
    labels = gfd(count=1, family="ampere", **{"compute.major": 8, "compute.minor": 0})
    labels |= {f"nvidia.com/cuda.{key}": value for key, value in versions.items()}
    expected = (Device("0", "NVIDIA", "NVIDIA-A30", 24576, "ampere", "8.0", "12.10", "550.90.07"),)
    assert gpus(labels) == expected
    assert gpus(yaml.safe_dump(labels).replace("'", "")) == expected


@pytest.mark.parametrize(
    ("labels", "fact", "expected"),
    [
        (gfd(memory=24576 * 2**20), "vram_mib", 24576),
        (gfd(family="undefined"), "microarchitecture", None),
        (
            gfd(family="ampere", **{"compute.major": 8, "compute.minor": 9}),
            "microarchitecture",
            None,
        ),
        (GKE, "model", "nvidia-tesla-t4"),
        (GKE | {"nvidia.com/vgpu.present": "true"}, "vram_mib", UNREADABLE),
        (KARPENTER, "vram_mib", 22888),
        (KARPENTER | gfd(), "model", "NVIDIA-A30"),
        ({"k8s.amazonaws.com/accelerator": "nvidia-tesla-v100"}, "model", "nvidia-tesla-v100"),
        ({"k8s.amazonaws.com/accelerator": "vgpu"}, "model", None),
    ],
)
def test_what_labels_say_of_a_card(labels, fact, expected):
    assert getattr(gpus(kube_node(labels, {GPU: "1"}))[0], fact) == expected


@pytest.mark.parametrize(
    ("labels", "capacity", "allocatable", "health"),
    [
        pytest.param(gfd(), {GPU: "2"}, {}, "++", id="resource alone"),
        pytest.param(KARPENTER, None, {}, "++++", id="label alone"),
        pytest.param(gfd(count=3), {GPU: "3"}, {GPU: "2"}, "++-", id="one unhealthy"),
        pytest.param(gfd(count=2), {GPU: "0"}, {}, "--", id="plugin gone"),
        pytest.param(gfd(count=2, replicas=4), {GPU: "8"}, {}, "++", id="time-sliced"),
        pytest.param(gfd(replicas=4), {GPU: "8"}, {GPU: "4"}, "+-", id="time-sliced, unhealthy"),
        pytest.param(gfd(replicas=4), {GPU: "0", f"{GPU}.shared": "8"}, {}, "++", id="renamed"),
        pytest.param(gfd(replicas=4), {GPU: "1", f"{GPU}.shared": "4"}, {}, "++", id="one shared"),
        pytest.param(
            GKE | {"cloud.google.com/gke-max-shared-clients-per-gpu": "3"},
            {GPU: "6"},
            {},
            "++",
            id="GKE time-sharing",
        ),
        pytest.param(
            gfd(count=1), {GPU: "1", "nvidia.com/mig-1g.6gb": "0"}, {}, "+", id="MIG turned off"
        ),
    ],
)
def test_counting(labels, capacity, allocatable, health):
    devices = gpus(kube_node(labels, capacity, allocatable))
    assert "".join("+" if gpu.healthy else "-" for gpu in devices) == health


@pytest.mark.parametrize(
    ("labels", "resources", "expected"),
    [
        pytest.param(
            gfd("NVIDIA-A30-MIG-1g.6gb", memory=5952, count=2),
            {GPU: "2"},
            {"MIG-1g.6gb-0": 5952, "MIG-1g.6gb-1": 5952},
            id="single",
        ),
        pytest.param(
            gfd(count=1, replicas=0) | SLICES,
            None,
            {"MIG-1g.6gb-0": 5952, "MIG-1g.6gb-1": 5952},
            id="mixed, no whole card",
        ),
        pytest.param(
            gfd(count=2, replicas=1) | SLICES,
            {GPU: "1", "nvidia.com/mig-1g.6gb": "2"},
            {"0": 24576, "MIG-1g.6gb-0": 5952, "MIG-1g.6gb-1": 5952},
            id="mixed, one whole card",
        ),
        pytest.param(
            gfd(count=2, replicas=1) | SLICES,
            None,
            {"MIG-1g.6gb-0": 5952, "MIG-1g.6gb-1": 5952},
            id="mixed, whole cards unknown",
        ),
        pytest.param(
            {"nvidia.com/mig-1c.2g.12gb.memory": "12032"},
            {"nvidia.com/mig-1c.2g.12gb": "1", "nvidia.com/mig-1g.6gb.me": "1"},
            {"MIG-1c.2g.12gb-0": 6016, "MIG-1g.6gb.me-0": None},
            id="compute instance and media extension",
        ),
        pytest.param(
            GKE | {"cloud.google.com/gke-gpu-partition-size": "1g.5gb"},
            {GPU: "1"},
            {"MIG-1g.5gb-0": None},
            id="GKE",
        ),
        pytest.param(gfd(count=1, replicas=0), {GPU: "1"}, {}, id="instances hidden"),
        pytest.param(gfd("A30-MIG-INVALID", count=0, replicas=0), None, {}, id="invalid"),
    ],
)
def test_mig(labels, resources, expected):
    devices = gpus(kube_node(labels, resources))
    assert {gpu.id: gpu.vram_mib for gpu in devices} == expected
    assert all(gpu.mig == gpu.id.startswith("MIG-") for gpu in devices)


def test_volcano_divides_the_memory_and_names_the_unhealthy():
    node = kube_node(
        {},
        {GPU: "0", "volcano.sh/gpu-number": "3", "volcano.sh/gpu-memory": "48k"},
        metadata={"annotations": {"volcano.sh/gpu-unhealthy-ids": "0, 7"}},
    )
    assert [(gpu.vram_mib, gpu.healthy) for gpu in gpus(node)] == [
        (16000, False),
        (16000, True),
        (16000, True),
    ]
    assert "'7', which is no GPU's index" in read(node).notes[0]


@pytest.mark.parametrize(
    ("labels", "resources", "model", "vram_mib"),
    [
        (
            {"amd.com/gpu.product-name": "AMD_Instinct_MI210", "amd.com/gpu.vram": "64G"},
            {"amd.com/gpu": "2"},
            "AMD_Instinct_MI210",
            65536,
        ),
        ({"beta.amd.com/gpu.vram.16G": "2"}, None, None, 16384),
        ({"beta.amd.com/gpu.vram.16G": "1", "beta.amd.com/gpu.vram.32G": "1"}, None, None, None),
        ({"amd.com/gpu.vram": "192G"}, {"amd.com/cpx_nps4": "2"}, None, UNREADABLE),
        (
            {
                "eks.amazonaws.com/instance-gpu-manufacturer": "amd",
                "eks.amazonaws.com/instance-gpu-name": "radeon-pro-v520",
                "eks.amazonaws.com/instance-gpu-count": "2",
            },
            None,
            "radeon-pro-v520",
            None,
        ),
    ],
)
def test_amd(labels, resources, model, vram_mib):
    expected = tuple(Device(index, "AMD", model, vram_mib) for index in "01")
    assert gpus(kube_node(labels, resources)) == expected


@pytest.mark.parametrize(
    ("labels", "resources", "expected"),
    [
        pytest.param({}, {}, (), id="a whole status without GPUs"),
        pytest.param({}, None, None, id="no status"),
        pytest.param({"nvidia.com/gpu.present": "true"}, {}, None, id="driver not yet installed"),
        pytest.param({}, {"gpu.intel.com/i915": "1"}, None, id="another plugin"),
    ],
)
def test_having_none_differs_from_not_saying(labels, resources, expected):
    assert gpus(kube_node(labels, resources)) == expected


def test_a_model_without_a_count_takes_the_matching_declaration():
    declared = (Accelerator("a100", 8), Accelerator("T4", 2))
    assert [gpu.model for gpu in gpus(GKE, accelerators=declared)] == ["nvidia-tesla-t4"] * 2
    assert "type=nvidia-tesla-t4,count=N" in refusal(GKE)
    assert "type=nvidia-tesla-t4,count=N" in refusal(GKE, accelerators=declared[:1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"kind": "Pod", "metadata": {"name": "p"}}, "holds a 'Pod'"),
        ({"kind": "PodList", "items": [{"metadata": {"name": "p"}}]}, "holds a 'PodList'"),
        ({"kind": "List", "items": []}, "lists no node"),
        ([NODE, NODE], "'k1' is listed twice"),
        (kube_node(gfd(count="two")), "k1.metadata.labels.nvidia.com/gpu.count: expected a whole"),
        (kube_node(gfd(count=10**12)), "256 GPUs"),
        (kube_node({}, {"memory": "8 gigs"}), "expected a quantity"),
        (gfd(count=1) | {"nvidia.com/cuda.runtime-version.full": 12.1}, "as a string"),
        ("kind: &a [x]\nitems: [*a, *a]\n", "alias"),
        ("kind:\n" + "- " * 100_000, "nested too deeply"),
        ("kind: Node\n[a]: b\n", "not plain text"),
        (yaml.safe_dump(NODE) * 2, "repeats a key"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files(content, cause):
    assert cause in refusal(content)
