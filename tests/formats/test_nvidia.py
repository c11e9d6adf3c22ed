import pytest

from gpubroker.hardware.report import UNREADABLE, Device
from tests.formats.support import CSV, gpus, only_node, read, refusal, xml_card, xml_log

MIG_ON = "<mig_mode><current_mig>Enabled</current_mig></mig_mode>"


def mig_card(*instances):
    devices = "".join(
        f"<mig_device><gpu_instance_id>{gpu}</gpu_instance_id>"
        f"<compute_instance_id>{compute}</compute_instance_id>"
        f"<fb_memory_usage><total>{total}</total></fb_memory_usage></mig_device>"
        for gpu, compute, total in instances
    )
    return xml_card(extra=f"{MIG_ON}<mig_devices>{devices}</mig_devices>")


def test_xml_gives_each_card_of_a_mixed_host():
    node = only_node(xml_log(xml_card(), xml_card("GPU-bb", "Tesla T4", "15360 MiB")))
    assert (node.node, node.source) == ("wrk-1", "measured")
    assert node.gpus == (
        Device("GPU-aa", "NVIDIA", "NVIDIA L40S", 46068, driver="550.90.07", used_mib=7),
        Device("GPU-bb", "NVIDIA", "Tesla T4", 15360, driver="550.90.07", used_mib=7),
    )


@pytest.mark.parametrize(
    "host",
    [
        "<kmd_version>610.10</kmd_version><cuda_umd_version>13.3</cuda_umd_version>"
        "<driver_version>Deprecated</driver_version>",
        "<driver_version>610.10 [Deprecated; use KMD]</driver_version>"
        "<cuda_version>13.3 [Deprecated; use UMD]</cuda_version>",
    ],
)
def test_xml_of_driver_610(host):
    (gpu,) = gpus(xml_log(xml_card(), host=host))
    assert (gpu.driver, gpu.cuda) == ("610.10", "13.3")


@pytest.mark.parametrize(
    ("instances", "expected"),
    [
        pytest.param(
            [(1, 0, "20096 MiB"), (5, 0, "4864 MiB")],
            {"MIG-GPU-aa/1/0": 20096, "MIG-GPU-aa/5/0": 4864},
            id="instances replace the card",
        ),
        pytest.param(
            [(1, 0, "20096 MiB"), (1, 1, "20096 MiB")],
            {"MIG-GPU-aa/1/0": 10048, "MIG-GPU-aa/1/1": 10048},
            id="compute instances divide their memory",
        ),
        pytest.param(
            [("N/A", "N/A", "4864 MiB"), ("N/A", "N/A", "Insufficient Permissions")],
            {"MIG-GPU-aa/at0/0": 4864, "MIG-GPU-aa/at1/0": UNREADABLE},
            id="unreadable instances stay apart",
        ),
    ],
)
def test_xml_mig(instances, expected):
    devices = gpus(xml_log(mig_card(*instances)))
    assert {gpu.id: gpu.vram_mib for gpu in devices if gpu.mig} == expected
    assert len(devices) == len(expected)


@pytest.mark.parametrize(
    "text", [xml_log(mig_card()), "name, mig.mode.current\nNVIDIA A30, Enabled\n"]
)
def test_a_card_whose_instances_are_hidden_is_not_offered(text):
    inventory = read(text)
    assert inventory.nodes[0].gpus == ()
    assert "MIG mode" in inventory.notes[0]


@pytest.mark.parametrize("placeholder", ["N/A", "[N/A]", "[Insufficient Permissions]"])
def test_unreadable_memory_is_unknown(placeholder):
    for text in xml_log(xml_card(total=placeholder)), f"name, memory.total\nA30, {placeholder}\n":
        assert gpus(text)[0].vram_mib == UNREADABLE


@pytest.mark.parametrize(
    ("text", "healthy"),
    [
        (xml_log(xml_card(extra="<gpu_recovery_action>None</gpu_recovery_action>")), True),
        (xml_log(xml_card(extra="<gpu_recovery_action>Reset</gpu_recovery_action>")), False),
        (xml_log(xml_card(extra="<compute_mode>Prohibited</compute_mode>")), False),
        (xml_log(xml_card(name="Unknown Error")), False),
        ("name, memory.total\nA30, [GPU is lost]\n", False),
        ("name, memory.total, remapped_rows.failure\nA30, 24576, Yes\n", False),
        ("name, memory.total, remapped_rows.failure\nA30, 24576, No\n", True),
    ],
)
def test_health(text, healthy):
    assert gpus(text)[0].healthy is healthy


def test_masked_uuids_give_way_to_bus_addresses():
    text = xml_log(xml_card("GPU-0", bus="0000:01:00.0"), xml_card("GPU-0", bus="0000:02:00.0"))
    assert [gpu.id for gpu in gpus(text)] == ["0000:01:00.0", "0000:02:00.0"]


def test_xml_empties_a_node_only_when_it_counts_no_gpu():
    assert gpus(xml_log(host="<attached_gpus>0</attached_gpus>")) == ()
    assert "lists no <gpu>" in refusal(xml_log(host="<attached_gpus>2</attached_gpus>"))


def test_xml_that_lists_fewer_than_it_counts_says_so():
    inventory = read(xml_log(xml_card(), host="<attached_gpus>2</attached_gpus>"))
    assert inventory.notes == ["<attached_gpus> is '2', yet the XML lists 1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<html><body>502</body></html>", "holds 'html'"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><nvidia_smi_log>&b;</nvidia_smi_log>', "EntitiesForbidden"),
        (xml_log(xml_card(total="45 GiB")), "gpu[0].memory.total: expected a size in MiB"),
    ],
)
def test_bad_xml(text, cause):
    assert cause in refusal(text)


def test_csv_gives_each_card():
    assert gpus(CSV) == (
        Device("GPU-aa", "NVIDIA", "NVIDIA A30", 24576, None, "8.0", driver="550.90.07"),
        Device("GPU-bb", "NVIDIA", "Tesla T4", 15360, None, "7.5", driver="550.90.07"),
    )


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CSV.replace(" MiB,", ","), id="nounits"),
        pytest.param(CSV.replace(", ", ";"), id="semicolons"),
        pytest.param(CSV.replace(", ", ";").replace("8.0", "8,0"), id="decimal comma"),
        pytest.param(CSV.replace(", ", "\t"), id="tabs"),
        pytest.param(CSV.replace("\n", ",,\n") + ",,,,\n", id="empty columns and rows"),
        pytest.param(
            CSV.replace("name", '"GPU_Name"').replace("Tesla T4", '"Tesla T4"'), id="quotes"
        ),
        pytest.param(CSV.replace("driver_version", "Driver Version"), id="retyped header"),
        pytest.param(CSV.replace("Tesla T4", "Tesla\xa0T4"), id="no-break space"),
        pytest.param("Our cards, March\n\n" + CSV, id="title"),
        pytest.param(CSV.rstrip(), id="no last line break"),
    ],
)
def test_csv_as_spreadsheets_save_it(text):
    assert gpus(text) == gpus(CSV)


def test_csv_without_memory_leaves_it_to_the_catalogue():
    assert [(gpu.id, gpu.vram_mib) for gpu in gpus("name\nA30\nA30\n")] == [
        ("0", None),
        ("1", None),
    ]


def test_csv_whose_last_value_cannot_be_checked_says_so():
    assert "'2457'" in read("name, memory.total\nA30, 2457").notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV + CSV, "line 4 repeats the header"),
        ("index, name\n0, A30\n0, A30\n", "more than once"),
        ("timestamp, name\n10:00:01.2, A30\n10:00:02.2, A30\n", "more than once"),
        ("index, name\n0, A30\nUnable to determine the device handle\n", "line 3 is cut off"),
        ("name, memory.total\nA30, 24576\n, 24576\n", "its name is blank"),
        ("name; memory.total\nA30; 24.576\n", "line 2.memory.total: expected a size in MiB"),
        ("utilization.gpu [%]\n3 %\n", "neither a name nor a memory.total"),
        ("name\n" + "A30\n" * 257, "256 GPUs"),
    ],
)
def test_bad_csv(text, cause):
    assert cause in refusal(text)
