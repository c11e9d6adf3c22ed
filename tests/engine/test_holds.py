import pytest

from broker.engine.state.facts import ProjectFacts
from tests.engine.world import HOLD_AFTER_S, World


@pytest.mark.parametrize("stream_from", [{}, {"priority": 9}, {"project": 2}])
def test_a_large_job_gets_a_node_while_small_ones_flow_elsewhere(stream_from):
    world = World()
    world.node("big", 8)
    world.node("small", 4)
    world.stream(20, lasts_s=600, **stream_from)
    submitted_at, too_large, large = world.now, world.submit(9), world.submit(8, lasts_s=600)

    world.stream(9, lasts_s=600, **stream_from)
    assert world.scheduler.holds == {}
    world.stream(2, lasts_s=600, **stream_from)
    assert list(world.scheduler.holds) == [large]
    assert world.explain(large).held.node == "big"
    assert world.explain(too_large).verdict == "never"

    meanwhile = world.stream(11, lasts_s=600, **stream_from)
    assert world.started_at[large] <= submitted_at + HOLD_AFTER_S + 660
    assert {world.where[job] for job in meanwhile if job in world.where} == {"small"}


def held_world(walltime_s):
    world = World()
    world.node("big", 8)
    world.place(walltime_s=walltime_s, lasts_s=3600)
    large = world.submit(8)
    world.wait_out_the_hold()
    return world, large


@pytest.mark.parametrize(
    ("holder_s", "small_s", "node"),
    [(3600, 3000, "big"), (3600, 3001, None), (3600, None, None), (None, 1, None)],
)
def test_a_small_job_backfills_only_if_it_will_be_gone_in_time(holder_s, small_s, node):
    world, _ = held_world(holder_s)
    assert world.place(walltime_s=small_s) == node


def test_the_estimate_of_a_held_job_is_when_its_node_empties():
    world, large = held_world(3600)
    assert world.explain(large).estimated_wait_s == 3000


def test_cancelling_the_large_job_frees_the_node_at_once():
    world, large = held_world(None)
    small = world.submit()
    world.step()
    world.scheduler.forget(large)
    world.step()
    assert world.where[small] == "big"


@pytest.mark.parametrize("cap", [{"max_gpus": 8}, {"quota": 8}])
def test_small_jobs_cannot_keep_a_cap_full_for_ever(cap):
    world = World(**cap)
    for name in "abc":
        world.node(name, 8)
    world.stream(10, lasts_s=300)
    large = world.submit(8)
    world.stream(17, lasts_s=300)
    assert large in world.where


def test_a_job_that_waits_for_quota_keeps_no_node_from_others():
    world = World(quota=8)
    world.node("a", 1, "H100-80GB")
    world.node("big", 8)
    world.place(gpu={"models": ["H100"]})
    world.submit(8)
    world.wait_out_the_hold()
    assert world.place(project=2) == "big"


def test_a_run_of_large_jobs_does_not_starve_a_small_one():
    world = World()
    world.node("big", 8)
    for _ in range(10):
        world.submit(8, lasts_s=3600)
    world.step()
    world.step(60)
    small = world.submit(project=2)
    for _ in range(2 * 60):
        world.step(60)
    assert small in world.where


def test_shares_cannot_keep_a_whole_gpu_job_waiting():
    world = World()
    world.node("a", 1)
    world.stream(5, gpu={"fraction": 0.1}, lasts_s=300)
    whole = world.submit()
    world.stream(17, gpu={"fraction": 0.1}, lasts_s=300)
    assert whole in world.where


def test_holds_do_not_bend_fair_share_between_equal_jobs():
    world = World()
    for name in "abcd":
        world.node(name, 2)
    world.fleet.set_project(ProjectFacts(2, "two", weight=3))
    jobs = {
        project: [world.submit(project=project, lasts_s=3600) for _ in range(100)]
        for project in (1, 2)
    }
    for _ in range(10 * 12):
        world.step(300)
    started = [sum(job in world.where for job in jobs[project]) for project in (1, 2)]
    assert started == [20, 60]


def test_older_small_jobs_of_many_shapes_are_kept_out_too():
    world = World()
    world.node("big", 8)
    for i in range(100):
        world.submit(walltime_s=3600 + i, lasts_s=3000 + 60 * (i % 8))
    world.step()
    large = world.submit(8, project=2)
    for _ in range(70):
        world.step(60)
    assert large in world.where


def test_a_hold_that_never_ends_does_not_use_up_those_for_other_hardware():
    world = World()
    world.node("h", 8, "H100-80GB")
    world.node("t", 8)
    world.place(gpu={"models": ["H100"]})
    world.submit(gpu={"models": ["H100"], "count": 8})
    small = {"gpu": {"models": ["T4"]}, "lasts_s": 300}
    world.stream(10, **small)
    large = world.submit(gpu={"models": ["T4"], "count": 8})
    world.stream(17, **small)
    assert large in world.where


def test_a_project_at_its_quota_cannot_crowd_out_other_holds():
    world = World(quota=2)
    world.node("big", 8)
    world.place()
    for i in range(100):
        world.submit(gpu={"count": 2, "vram": i + 1})
    large = world.submit(8, project=2)
    world.wait_out_the_hold()
    assert world.scheduler.holds[large].node_id


def test_a_more_urgent_twin_inherits_the_hold():
    world, _ = held_world(None)
    world.submit(8, priority=1)
    world.step(5)
    assert world.place() is None


@pytest.mark.parametrize(("cpus", "node"), [(32, "big"), (33, None)])
def test_a_cpu_job_may_have_what_the_held_job_does_not_need(cpus, node):
    world = World()
    world.node("big", 8, cpu_milli=64_000)
    world.place()
    world.submit(8, cpus=32)
    world.wait_out_the_hold()
    assert world.place(gpu=None, cpus=cpus) == node


def test_the_estimate_of_a_barred_job_follows_the_held_one():
    world = World()
    world.node("big", 8)
    world.place(walltime_s=3600)
    world.submit(8, walltime_s=1000)
    world.wait_out_the_hold()
    barred = world.submit(project=2)
    world.step()
    assert world.explain(barred).estimated_wait_s == 4000


def test_shares_ahead_count_as_parts_of_a_gpu():
    world = World()
    world.node("a", 1)
    world.place(walltime_s=100)
    for _ in range(9):
        world.submit(gpu={"fraction": 0.1}, walltime_s=3600)
    whole = world.submit()
    world.step()
    assert world.explain(whole).estimated_wait_s == 3700
