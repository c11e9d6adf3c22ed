import pytest

from gpubroker.hardware.catalogue import CARDS
from gpubroker.hardware.classes import classify
from gpubroker.hardware.report import Device
from jobs.requirements.predicate import mismatches
from tests.requirements.test_spellings import read


def judge(gpu, **device):
    return list(mismatches(read(gpu=gpu).gpus[0], classify(Device(**device))))


@pytest.mark.parametrize(
    ("wanted", "name", "matches"),
    [
        ("a100", "NVIDIA A100-SXM4-80GB", True),
        ("A100-80GB", "NVIDIA A100-SXM4-80GB", True),
        ("nvidia-tesla-a100", "NVIDIA A100-SXM4-80GB", True),
        ("NVIDIA-A100-SXM4-80GB", "NVIDIA A100-SXM4-80GB", True),
        ("NVIDIA-A100-SXM4-80GB", "NVIDIA A100 80GB PCIe", False),
        ("A100-80GB", "NVIDIA A100-SXM4-40GB", False),
        ("H100 SXM", "NVIDIA H100 80GB HBM3", True),
        ("A10", "NVIDIA A10G", False),
        ("V100", "Tesla V100S-PCIE-32GB", False),
        ("rtx3090", "NVIDIA GeForce RTX 3090", True),
        ("RTX 3080", "NVIDIA GeForce RTX 3080 Ti", False),
        ("RTX 6000", "NVIDIA RTX 6000 Ada Generation", False),
        ("2080ti", "NVIDIA GeForce RTX 2080 Ti", True),
        ("mi300x", "AMD Instinct MI300X", True),
        ("z9", "Acme Z9 Turbo", True),
        ("z9", "Acme Z90", False),
        (".*a100", "NVIDIA A100-SXM4-40GB", True),
        ("A100.*", "NVIDIA A100-SXM4-40GB", False),
    ],
)
def test_model_names(wanted, name, matches):
    assert (judge({"models": [wanted]}, model=name) == []) is matches


def test_each_card_in_the_catalogue_is_found_by_its_own_name_alone():
    for card in CARDS:
        found = [
            other.name for other in CARDS if not judge({"models": [card.name]}, model=other.name)
        ]
        assert found == [card.name]


def test_each_typical_report_is_read_as_the_size_that_is_sold():
    sizes = [(card.name, gb, mib) for card in CARDS for gb, mib in card.sizes.items()]
    assert [
        (n, classify(Device(model=n, vram_mib=mib)).sold_gb, mib) for n, _, mib in sizes
    ] == sizes


@pytest.mark.parametrize(
    "gpu",
    [
        {"vendor": "nvidia"},
        {"models": ["T4"]},
        {"exclude_models": ["T4"]},
        {"vram": "<80GB"},
        {"fraction": 0.5},
        {"microarchitectures": ["Turing"]},
        {"exclude_microarchitectures": ["Turing"]},
        {"compute_capability": "!=7.0"},
        {"cuda": "<13"},
        {"driver": "1"},
    ],
)
def test_an_unknown_value_fails_and_says_so(gpu):
    assert [mismatch.found for mismatch in judge(gpu)] == ["unknown"]


@pytest.mark.parametrize(("cuda", "passes"), [(">=12.2", True), (">=12.3", False), ("<13", False)])
def test_a_driver_gives_only_a_floor_for_cuda(cuda, passes):
    assert (judge({"cuda": cuda}, model="T4", driver="535.104.05") == []) is passes


@pytest.mark.parametrize(
    ("gpu", "codes"),
    [
        ({}, ["mig"]),
        ({"models": ["A100"]}, ["mig"]),
        ({"vram": "4GB"}, []),
        ({"allow_mig": True}, []),
        ({"share_mib": 1000}, []),
        ({"allow_mig": True, "count": 2}, ["mig"]),
    ],
)
def test_a_mig_instance_serves_only_who_asks_for_little(gpu, codes):
    found = judge(gpu, model="NVIDIA A100-SXM4-40GB", vram_mib=4864, mig=True)
    assert [mismatch.code for mismatch in found] == codes


def test_asking_for_a_card_does_not_yield_a_virtual_slice_of_it():
    assert [m.code for m in judge({"models": ["T4"]}, model="GRID T4-1Q", vram_mib=1024)] == [
        "vgpu"
    ]
    assert judge({"models": ["T4"], "vram": "1GB"}, model="GRID T4-1Q", vram_mib=1024) == []


def test_a_measured_size_beats_the_size_in_a_name():
    eighth = {"model": "NVIDIA-A100-SXM4-80GB", "vram_mib": 10240}
    assert [m.code for m in judge({"models": ["A100"]}, **eighth)] == ["vgpu"]
    assert [m.code for m in judge({"models": ["A100-80GB"], "vram": "1GB"}, **eighth)] == ["model"]


def test_a_pattern_cannot_rule_out_a_card_with_no_real_name():
    assert judge({"exclude_models": [".*P100.*"]}, model="Graphics Device")


def test_every_reason_is_given():
    found = judge(
        {"vendor": "amd", "vram": "80GB", "driver": "600"}, model="Tesla T4", driver="535"
    )
    assert [mismatch.code for mismatch in found] == ["vendor", "vram", "driver"]
