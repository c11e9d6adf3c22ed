import pytest

from gpubroker.formats import SiteDeclaration
from tests.formats.support import read, refusal

QUEUE = {"name": "Q1", "atlas_site": "LAB", "resource_type": "GRID", "status": "online"}


@pytest.mark.parametrize("content", [{"Q1": QUEUE, "ALL": {"tags": []}}, [QUEUE], QUEUE])
def test_queues_become_sites(content):
    assert read(content).sites == [SiteDeclaration("Q1", False, False, "online", "LAB")]


@pytest.mark.parametrize(
    ("queue", "gpu_capable", "gpu_only"),
    [
        ({"resource_type": "GPU"}, True, False),
        (
            {"architectures": [{"type": "gpu", "vendor": ["nvidia"], "version": "12.4"}]},
            True,
            False,
        ),
        ({"architectures": [{"type": "gpu", "vendor": ["nvidia", "excl"]}]}, True, True),
        ({"architectures": [{"type": "gpu", "model": ["t4", "excl"]}]}, True, True),
        ({"architectures": [{"type": "cpu", "vendor": ["amd", "excl"]}]}, False, False),
        ({"architectures": None}, False, False),
    ],
)
def test_the_gate(queue, gpu_capable, gpu_only):
    inventory = read({"Q1": queue})
    assert inventory.sites == [SiteDeclaration("Q1", gpu_capable, gpu_only)]
    assert inventory.nodes == []


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"status": "brokeroff"}, "draining"),
        ({"status": "TEST"}, "draining"),
        ({"status": "offline"}, "offline"),
        ({"state": "DISABLED"}, "offline"),
        ({"state": "ACTIVE"}, "online"),
    ],
)
def test_state(fields, state):
    assert read({"Q1": QUEUE | fields}).sites[0].state == state


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"Q1": QUEUE | {"status": "onlin"}}, "Q1.status: unknown status 'onlin'"),
        ({"Q/1": QUEUE}, "queue 'Q/1': use letters"),
        ({"Q1": {"architectures": "gpu"}}, "Q1.architectures: expected a list"),
        ([QUEUE, QUEUE], "listed twice"),
    ],
)
def test_bad_files(content, cause):
    assert cause in refusal(content)
