import json

import pytest

from broker.simulation import trace
from gpubroker.errors import InvalidInput
from tests.support.stack import gpubroker

NODES = "sn,cpu_milli,memory_mib,gpu,model\na,8000,1000,2,T4\ncpu-only,8000,1000,0,\n"
HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time\n"


def simulate(tmp_path, jobs, *options, **more):
    (tmp_path / "nodes.csv").write_text(NODES)
    (tmp_path / "jobs.csv").write_text(HEADER + jobs)
    return gpubroker("simulate", tmp_path / "nodes.csv", tmp_path / "jobs.csv", *options, **more)


def test_filling_up_stops_at_what_the_fleet_can_hold(tmp_path):
    # Each GPU takes one job of 0.6, and the fourth arrival brings demand to 120%.
    result = json.loads(
        simulate(tmp_path, "j,0,0,1,600,T4|A10,,\n", "--json", "--demand=120").stdout
    )
    assert result["allocation_percent"] == pytest.approx(60)
    assert [(run["placed"], run["unplaced"]) for run in result["runs"]] == [(2, 2)] * 10


def test_a_timed_replay_reports_waits(tmp_path):
    jobs = "first,0,0,2,1000,,0,100\nsecond,0,0,1,1000,,40,50\nnever,0,0,1,1000,H100,40,50\n"
    printed = simulate(tmp_path, jobs, "--timed").stdout
    assert "longest 60 s" in printed
    assert "100.00% of GPUs" in printed


def test_a_bad_row_is_named(tmp_path):
    assert "jobs.csv: line 2.num_gpu" in simulate(tmp_path, "j,0,0,many,1000,,,\n", status=2).stderr


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + NODES,
        NODES.replace("\n", "\r\n\r\n"),
        NODES.replace("sn,", "SN, "),
        NODES.replace(",", ";"),
    ],
)
def test_files_as_people_save_them(saved):
    assert trace.read_nodes(saved.encode()) == trace.read_nodes(NODES.encode())


def test_a_row_of_totals_is_not_taken_for_a_node():
    with pytest.raises(InvalidInput, match=r"line 4: .* no model"):
        trace.read_nodes(f"{NODES}Total,16000,2000,2,\n".encode())
