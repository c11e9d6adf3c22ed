"""A fault in our own code parks jobs, and fails none."""

from broker.engine.place import holds, packing
from broker.engine.place.workload import WorkloadProfile
from broker.engine.scheduler import Scheduler
from broker.engine.state.places import Place
from jobs.models import Job
from tests.admin.conftest import Browser
from tests.support.api import pass_time
from tests.support.hardware import T4


def out_of_memory(*_):
    raise MemoryError


def parked_by_the_metrics(api):
    [line] = [
        line
        for line in api.request("GET", "/metrics", None, {}).text.splitlines()
        if line.startswith("gpubroker_parked_jobs ")
    ]
    return float(line.split()[1])


def test_a_fault_in_scoring_parks_every_job_and_raises_an_alert(api, monkeypatch):
    api.site(nodes={"a": [T4] * 4})
    jobs = api.submit_many(5000, gpu={})
    with monkeypatch.context() as patch:
        patch.setattr(packing, "best_node", out_of_memory)
        assert api.broker() == 0
        assert api.get("jobs/counts")["pending"] == parked_by_the_metrics(api) == 5000
        why = api.explain(jobs[0])
        assert (why["waiting_for"], "MemoryError" in why["summary"]) == ("broker", True)
        assert "MemoryError" in Browser("admin").text("")
        api.post(f"jobs/{jobs[0]}/cancel")
        assert parked_by_the_metrics(api) == 4999
    pass_time(6)
    assert (api.broker(), parked_by_the_metrics(api)) == (4, 0)
    assert [api.state(job) for job in jobs[:6]] == ["cancelled", *["assigned"] * 4, "pending"]


def test_a_job_that_keeps_failing_is_tried_less_often_and_stalls_nothing(api, monkeypatch):
    api.site(nodes={"a": [T4] * 3})
    unreadable, fatal, sound = api.submit_many(3, gpu={})
    Job.objects.filter(pk=unreadable).update(requirement="{")
    choose, tries = Scheduler.choose, []

    def faulty(self, job, now):
        return out_of_memory(tries.append(now)) if job.id == fatal else choose(self, job, now)

    monkeypatch.setattr(Scheduler, "choose", faulty)
    for _ in range(20):
        api.broker()
        pass_time(3)
    assert len(tries) == 4  # after 0, 5, 15 and 35 seconds
    assert [job["state"] for job in api.listed("jobs")] == ["assigned", "pending", "pending"]
    assert api.state(sound) == "assigned"


def test_a_fault_in_loading_a_job_parks_that_job_alone(api, monkeypatch):
    api.site(nodes={"a": [T4] * 3})
    monkeypatch.setattr(WorkloadProfile, "observe", lambda _, asked: 1 / (asked.gpus[0].count - 2))
    odd = api.submit(gpu={"count": 2})
    assert api.place(gpu={})
    assert "ZeroDivisionError" in api.explain(odd)["summary"]


def test_a_fault_in_holding_room_parks_that_job_alone(api, monkeypatch):
    api.site(nodes={"a": [T4] * 2}, report_ttl_s=9999)
    api.place(gpu={})
    large = api.submit(gpu={"count": 2})
    monkeypatch.setattr("broker.engine.scheduler._HOLDS_REVIEWED_EVERY_S", 0)
    monkeypatch.setattr(holds._Granted, "consider", out_of_memory)
    pass_time(601)
    api.broker()
    assert api.place(gpu={})
    assert api.explain(large)["waiting_for"] == "broker"


def test_a_placement_that_the_database_refuses_costs_the_others_nothing(api, monkeypatch):
    api.site(nodes={"a": [T4]})
    monkeypatch.setattr(Place, "rooms", lambda place, load: [place.vram_mib] * len(place.gpus))
    first, second = api.submit_many(2, gpu={})
    assert api.broker() == 1
    assert api.state(first) == "assigned"
    assert "overbooked" in api.explain(second)["summary"]
