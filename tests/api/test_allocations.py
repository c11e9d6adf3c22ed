"""An attempt has an allocation for each node, with a desired and an observed state."""

import re

import pytest
from django.db import connection
from msgspec.structs import replace

from broker.brokerage import cache, passes
from broker.engine.plan import Placement
from broker.engine.scheduler import Scheduler
from jobs.models import Allocation, Attempt
from tests.api.test_races import on_another_connection
from tests.support import audit
from tests.support.api import pass_time
from tests.support.hardware import T4
from tests.support.samples import ROOT


@pytest.fixture
def api(api, monkeypatch):
    """No request makes a group of two yet, so here the engine gives each job both nodes."""

    def on_both(self, job, now):
        if not (choice := self.choose(job, now)):
            return []
        placements = []
        for rank, [place] in enumerate(self.fleet.places_on.values()):
            if not (devices := choice.demand.devices(place, self.fleet.load_at(place))):
                return []
            booking = replace(choice.demand.booking(job.id, place, devices, None), rank=rank)
            placements.append(Placement(booking, choice._replace(place=place, devices=devices)))
        return placements

    monkeypatch.setattr(Scheduler, "placements_for", on_both)
    api.site(nodes={"a": [T4], "b": [T4]}, lease_s=100)
    yield api
    with connection.cursor() as cursor:
        assert audit.faults(cursor) == {}


def running(api, **job):
    first = api.place(gpu={}, **job)
    ranks = [first, first | {"node": "b"}]
    for rank, placed in enumerate(ranks):
        assert [each["rank"] for each in api.sync(placed["node"])["start"]] == [rank]
        api.tell(placed, "running")
    return ranks


def states():
    return list(Allocation.objects.order_by("pk").values_list("desired", "stop_reason", "observed"))


def test_an_attempt_succeeds_when_all_of_its_allocations_have(api):
    a, b = running(api)
    assert [(each["rank"], each["node"]) for each in a["nodes"]] == [(0, "a"), (1, "b")]
    pass_time(3600)
    api.tell(a, "succeeded")
    assert api.state(a["job"]) == "running"
    api.report("a", [T4])
    assert [row["idle"] for row in api.listed("gpu-summary")] == [1]
    api.tell(b, "succeeded")
    assert api.state(a["job"]) == "succeeded"
    assert api.listed("usage")[0]["gpu_hours"] == pytest.approx(2, abs=0.01)


def test_the_first_to_fail_gives_the_reason_and_the_others_are_stopped(api):
    a, b = running(api)
    waiting = api.submit(gpu={})
    api.tell(b, "failed", exit_code=3)
    assert states() == [("stop", "another_rank_ended", "running"), ("run", "", "failed")]
    assert api.tell(a, "running")["stop"] == [a["attempt"]]
    cache.discard()
    assert api.broker() == 0
    api.tell(a, "stopped", exit_code=143)
    job = api.job(a["job"])
    assert (job["outcome"], job["exit_code"], job["attempts_used"]) == ("exited with code 3", 3, 1)
    assert (api.broker(), api.state(waiting)) == (1, "assigned")


def test_the_broker_writes_only_what_is_desired(api):
    a, _ = running(api)
    api.post(f"jobs/{a['job']}/cancel")
    assert states() == [("stop", "cancelled", "running")] * 2
    api.tell(a, "stopped")
    pass_time(103)
    api.broker()
    assert states() == [("stop", "cancelled", "stopped"), ("stop", "cancelled", "running")]
    assert not Attempt.objects.filter(ended_at=None).exists()


def test_a_rank_that_nobody_fetched_is_withdrawn_with_the_rest(api):
    placed = api.place(gpu={})
    api.sync("a")
    api.tell(placed, "start_failed")
    assert api.state(placed["job"]) == "pending"
    assert api.sync("b")["start"] == []


def test_a_group_is_dropped_whole_if_one_of_its_nodes_changes(api, monkeypatch):
    api.submit(gpu={})
    plan = Scheduler.plan

    def plan_and_be_overtaken(*args):
        if (planned := plan(*args)).groups:
            on_another_connection(lambda: api.report("b", [T4 | {"used_mib": 9000}])).result()
        return planned

    monkeypatch.setattr(Scheduler, "plan", plan_and_be_overtaken)
    assert passes.run_pass().placed == 0
    assert not Allocation.objects.exists()


def test_only_the_lifecycle_package_writes_these_tables():
    writes = re.compile(
        r"(UPDATE|INSERT INTO) jobs_(attempt|allocation|deviceclaim)|UPDATE jobs_job"
        r"|\b(Job|Attempt|Allocation|DeviceClaim)\.objects[^\n]*\.(update|create|bulk_\w+)\("
    )
    files = (f for name in ("broker", "jobs", "sites") for f in (ROOT / name).rglob("*.py"))
    writers = {f.parent.name for f in files if writes.search(f.read_text())}
    assert writers == {"lifecycle", "migrations"}
