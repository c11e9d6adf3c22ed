import pytest

from gpubroker.hardware.report import UNREADABLE, Device
from tests.formats.support import amd_card, gpus, only_node, refusal, rocm_card


def test_rocm_smi_gives_cards_in_order_of_number():
    node = only_node(
        {"card10": rocm_card(), "card2": rocm_card(), "system": {"Driver version": "6.8.5"}}
    )
    assert node.source == "measured"
    assert node.gpus == tuple(
        Device(index, "AMD", "AMD Instinct MI210", 65520, "gfx90a", driver="6.8.5", used_mib=11)
        for index in ("2", "10")
    )


@pytest.mark.parametrize(
    ("fields", "fact", "expected"),
    [
        ({"Card Series": "0x1002", "Card Model": "0x740f"}, "model", None),
        ({"Card Series": "N/A", "Device Name": "Aldebaran"}, "model", "Aldebaran"),
        ({"GFX Version": "gfx1100"}, "microarchitecture", "gfx1100"),
        ({"GFX Version": "gfx9010"}, "microarchitecture", None),
        ({"VRAM Total Memory (B)": "N/A"}, "vram_mib", UNREADABLE),
        ({"VRAM Total Memory (B)": 2**34}, "vram_mib", 16384),
    ],
)
def test_rocm_smi_values(fields, fact, expected):
    assert getattr(gpus({"card0": rocm_card(**fields)})[0], fact) == expected


@pytest.mark.parametrize(
    ("serials", "expected"),
    [
        (["0xAB12", "0xab13"], ["GPU-000000000000ab12", "GPU-000000000000ab13"]),
        (["0xab12", "0xab12"], ["0000:0c:00.0", "0000:0c:00.1"]),
        (["N/A", "0x0"], ["0000:0c:00.0", "0000:0c:00.1"]),
    ],
)
def test_both_tools_give_a_card_the_same_id(serials, expected):
    rocm, amd = {}, []
    for index, serial in enumerate(serials):
        bus = f"0000:0C:00.{index}"
        rocm[f"card{index}"] = rocm_card(**{"Unique ID": serial, "PCI Bus": bus})
        amd.append(amd_card(index, asic={"asic_serial": serial}, bus={"bdf": bus.lower()}))
    assert [gpu.id for gpu in gpus(rocm)] == [gpu.id for gpu in gpus(amd)] == expected


@pytest.mark.parametrize(
    "output",
    [
        {"gpu_data": [amd_card()]},
        [amd_card()],
        amd_card(),
        [amd_card(vram={"size": "196592 MB"})],
        [amd_card(vram={"vram_size_mb": 196592}, driver={"driver_version": "6.10.5"})],
    ],
)
def test_amd_smi_layouts(output):
    assert gpus(output) == (
        Device("0", "AMD", "AMD Instinct MI300X", 196592, "gfx942", driver="6.10.5"),
    )


def test_amd_smi_values_that_are_not_what_they_claim():
    card = amd_card(
        asic={"market_name": "0x74a1"},
        board={"product_name": "AMD Instinct MI300X OAM"},
        driver={"version": "Linuxversion6.8.0-40-generic"},
        vram={"size": {"value": "N/A", "unit": "MB"}},
        bus="N/A",
    )
    assert gpus([card]) == (Device("0", "AMD", "AMD Instinct MI300X OAM", UNREADABLE),)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ({"card0": {"GPU use (%)": "3"}}, "run rocm-smi --json --showproductname"),
        ({"card0": rocm_card(**{"VRAM Total Memory (B)": "lots"})}, "card0.vram total memory"),
        ([{"gpu": 0, "usage": {}}], "run amd-smi static --json"),
        ({"gpu_data": []}, "run amd-smi static --json"),
        ([amd_card(vram={"size": {"value": 1, "unit": "TB"}})], "[0].vram.size.unit"),
    ],
)
def test_bad_output(output, cause):
    assert cause in refusal(output)
