import pytest

from gpubroker.errors import InvalidInput
from gpubroker.formats.pilot import PilotReport, read_worker_node, read_worker_node_gpu
from gpubroker.hardware.report import Device, NodeReport

HOST = {"site": "LAB", "host_name": "slot1_2@wn7.example.org"}
GPU = HOST | {"vendor": "NVIDIA", "model": "Tesla T4", "count": 1}
NODE = "wn7.example.org"


def test_the_node_report_gives_host_facts_and_the_queue():
    body = {"n_logical_cpus": 96, "total_memory": 385000, "cpu_architecture": "x86_64"}
    report = NodeReport(NODE, source="measured", cpus=96, memory_mib=385000, cpu_arch="x86_64")
    body |= {"panda_queue": "LAB_GPU", "cpu_model": "EPYC", "clock_speed": 2450.0}
    assert read_worker_node(HOST | body) == PilotReport("LAB", "LAB_GPU", report)


def test_what_the_pilot_could_not_read_is_unknown():
    body = {
        "panda_queue": "",
        "n_logical_cpus": 0,
        "total_memory": 0,
        "cpu_architecture": "Unknown",
    }
    expected = PilotReport("LAB", None, NodeReport(NODE, source="measured"))
    assert read_worker_node(HOST | body) == expected


def test_the_gpu_report_gives_devices_alone_and_not_its_guess_at_a_known_card():
    body = {"count": 2, "vram": 15360, "architecture": "Ada", "driver_version": "550.90.07"}
    devices = tuple(
        Device(index, "NVIDIA", "Tesla T4", 15360, cuda="12.4", driver="550.90.07")
        for index in "01"
    )
    assert read_worker_node_gpu(
        GPU | body | {"framework": "CUDA", "framework_version": "12.4"}
    ) == PilotReport("LAB", None, NodeReport(NODE, source="measured", gpus=devices))


@pytest.mark.parametrize(
    "fields",
    [
        {"architecture": "Unknown", "framework_version": "Unknown", "vram": None},
        {"framework": "ROCm", "framework_version": "6.2"},
    ],
)
def test_values_that_say_nothing_of_the_card(fields):
    assert read_worker_node_gpu(GPU | fields).report.gpus == (Device("0", "NVIDIA", "Tesla T4"),)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (HOST, "vendor"),
        (GPU | {"host_name": "slot1@"}, "host_name"),
        (GPU | {"count": 257}, "count"),
        (GPU | {"framework_version": 12.1}, "framework_version"),
        (GPU | {"driver_version": "new"}, "driver_version"),
    ],
)
def test_errors_name_the_pilots_field(body, field):
    with pytest.raises(InvalidInput) as caught:
        read_worker_node_gpu(body)
    assert caught.value.field == field
