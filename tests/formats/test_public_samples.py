"""Real files, which keep their own licences and so lie outside the repository."""

import json

import pytest
import yaml

from gpubroker.formats.pilot import read_worker_node_gpu
from gpubroker.hardware.report import UNREADABLE, Accelerator
from tests.formats.support import read, refusal
from tests.support.samples import SAMPLES

if not (SAMPLES / "expected.json").exists():
    pytest.skip("the public samples are absent", allow_module_level=True)

EXPECTED = json.loads((SAMPLES / "expected.json").read_text())["files"]
FACTS = ("vram_mib", "microarchitecture", "compute_capability", "cuda", "driver")


def samples(*patterns):
    return sorted(
        str(p.relative_to(SAMPLES)) for pattern in patterns for p in SAMPLES.glob(pattern)
    )


UNREAD = samples("htcondor/*", "nvidia-smi-text/*", "slurm/*.txt", "nvidia-smi-csv/*noheader*")
HARDWARE = samples("amd-smi/*", "rocm-smi/*", "kubernetes/*", "slurm/*", "nvidia-smi-*/*")


def allocatable(cards):
    for card in cards:
        card = card | {"microarchitecture": card.get("gfx_target", card["microarchitecture"])}
        if "mig_vram_mib" in card:
            yield from (card | {"vram_mib": size, "mig": True} for size in card["mig_vram_mib"])
        elif not card.get("mig_enabled"):
            yield card | {"mig": card.get("is_mig_instance", False)}


@pytest.mark.parametrize("name", [name for name in HARDWARE if name not in UNREAD])
def test_devices(name):
    content, cards = (SAMPLES / name).read_bytes(), EXPECTED[name]["devices"]
    declared = ()
    if not EXPECTED[name].get("count_known", True):
        assert "declare the accelerator" in refusal(content)
        declared = (Accelerator(cards[0]["model"]),)
    nodes = read(content, accelerators=declared).nodes
    found = [(node.node, gpu) for node in nodes for gpu in node.gpus or ()]

    for (node, gpu), card in zip(found, allocatable(cards), strict=True):
        values = [None if (value := getattr(gpu, fact)) == UNREADABLE else value for fact in FACTS]
        assert values == [card.get(fact) for fact in FACTS]
        assert (node, gpu.mig) == (card.get("node", node), card["mig"])
        # An instance's name may add its profile to the card's.
        assert gpu.model == card["model"] or gpu.model.startswith(card["model"] + "-MIG-")


@pytest.mark.parametrize("name", UNREAD)
def test_unread_forms_get_a_command(name):
    assert "so run " in refusal((SAMPLES / name).read_bytes())


@pytest.mark.parametrize("name", samples("kubernetes/*"))
def test_yaml_gives_what_json_gives(name):
    data = json.loads((SAMPLES / name).read_text())
    options = {"accelerators": (Accelerator("k80"),)}
    assert read(yaml.safe_dump(data), **options) == read(data, **options)


@pytest.mark.parametrize("name", samples("cric/*"))
def test_gpu_queues(name):
    sites = read((SAMPLES / name).read_bytes()).sites
    assert [site.name for site in sites if site.gpu_capable] == EXPECTED[name]["gpu_queues"]


@pytest.mark.parametrize("name", samples("moc/*"))
def test_node_maps(name):
    expected = {card["node"]: card["model"] for card in EXPECTED[name]["devices"]}
    assert read((SAMPLES / name).read_bytes()).node_map == expected


def test_gpus_as_pilots_report_them():
    for body in json.loads((SAMPLES / "panda/verdicts.json").read_text())["gpus"].values():
        (gpu,) = read_worker_node_gpu(body | {"site": "LAB", "host_name": "wn1"}).report.gpus
        expected = (body["model"], body["vram"], body["framework_version"])
        assert (gpu.model, gpu.vram_mib, gpu.cuda) == expected
