import pytest
from msgspec.structs import replace

from broker.simulation import replay, trace
from tests.engine.world import World
from tests.support.samples import SAMPLES, needs_samples


def test_small_jobs_leave_an_empty_node_whole():
    world = World()
    world.node("a", 8)
    world.node("b", 8)
    assert len({world.place() for _ in range(8)}) == 1


@pytest.mark.parametrize("change", ["remove", "drain", "shrink"])
def test_an_empty_node_is_still_found_when_another_of_its_class_changes(change):
    world = World()
    for name in "abc":
        world.node(name, 2)
    first = next(iter(world.fleet.nodes.values()))
    if change == "remove":
        world.fleet.remove_node(first.id)
    else:
        changed = {
            "drain": {"closed_because": "node_draining"},
            "shrink": {"gpus": first.gpus[:1]},
        }[change]
        world.fleet.set_node(replace(first, **changed))
    assert [world.place(2) for _ in range(3)] == ["b", "c", None]


def test_a_model_that_constrained_jobs_want_is_left_for_them():
    world = World()
    world.node("h", 8, "H100-80GB")
    world.node("t", 4)
    world.place(gpu={"models": ["T4"]})
    assert world.place() == "h"


def test_with_nothing_known_the_smaller_card_goes_first():
    world = World()
    world.node("h", 4, "H100-80GB")
    world.node("t", 4)
    assert world.place() == "t"


def test_a_job_does_not_strand_gpus_by_taking_their_cpus():
    world = World()
    world.node("lean", 4, cpu_milli=16_000)
    world.node("rich", 8, cpu_milli=128_000)
    for _ in range(20):
        world.scheduler.forget(world.submit(cpus=4))
    assert world.place(cpus=16) == "rich"


def test_a_backlog_that_cannot_move_is_not_looked_at_again():
    world = World()
    world.node("h", 1, "H100-80GB")
    world.node("t", 1)
    for _ in range(100):
        world.submit(gpu={"models": ["H100"]})
    world.place(gpu={"models": ["T4"]}, lasts_s=1)
    world.scheduler.choose = None  # calling it would raise
    world.step(2)
    assert len(world.scheduler.queue.jobs) == 99


@needs_samples
@pytest.mark.parametrize(("name", "target"), [("gpuspec33", 93.9), ("default", 95.2)])
@pytest.mark.slow
def test_the_alibaba_trace_is_packed_to_the_target(name, target):
    folder = SAMPLES / "alibaba-gpu-v2023"
    nodes = trace.read_nodes((folder / "openb_node_list_gpu_node.csv").read_bytes())
    jobs = trace.read_jobs((folder / f"openb_pod_list_{name}.csv").read_bytes())
    runs = [replay.fill_up(nodes, jobs, seed, 100, lambda _: None) for seed in (42, 43, 44)]
    assert sum(run.allocation_percent for run in runs) / 3 >= target
