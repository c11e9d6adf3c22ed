import pytest

from core import heartbeats, sql
from tests.support.api import pass_time
from tests.support.hardware import T4

LEASE_S = 100


@pytest.fixture
def api(api):
    api.site(nodes={"a": [T4]}, lease_s=LEASE_S, report_ttl_s=86_400)
    return api


def started(api, **job):
    placed = api.place(**{"gpu": {}} | job)
    api.tell(placed, "running")
    return placed


def lapse(api):
    pass_time(LEASE_S + 3)
    api.broker()


def attempt_states(api, job_id):
    return [attempt["state"] for attempt in api.job(job_id)["attempts"]]


def test_from_submission_to_success(api):
    placed = api.place(gpu={}, env={"A": "1"}, architecture="x86-el9@el9")
    for _ in range(2):
        [start] = api.sync("a")["start"]
    assert (start["attempt"], start["gpus"]) == (placed["attempt"], ["0"])
    assert (start["job"]["env"], start["job"]["base_platform"]) == ({"A": "1"}, "el9")
    assert api.tell(placed, "running")["start"] == []
    assert api.state(placed["job"]) == "running"
    api.tell(placed, "succeeded", exit_code=0)
    job = api.job(placed["job"])
    assert [event["event"] for event in job["events"]] == [
        "submitted",
        "assigned",
        "running",
        "succeeded",
    ]
    assert api.get("jobs/counts") == dict(
        pending=0, assigned=0, running=0, succeeded=1, failed=0, cancelled=0
    )
    assert api.place(gpu={})


@pytest.mark.parametrize(("retry", "state"), [(False, "failed"), (True, "pending")])
def test_a_programs_own_failure_is_final_unless_the_job_asks(api, retry, state):
    placed = started(api, retry_on_failure=retry)
    api.tell(placed, "failed", exit_code=3)
    assert api.state(placed["job"]) == state


def test_news_from_another_node_or_site_is_ignored(api):
    placed = started(api)
    api.report("b", [])
    api.site("other", {"a": []})
    for stranger in ({"node": "b"}, {"site": "other"}, {"node": "unheard-of"}):
        assert api.tell(placed | stranger, "succeeded")["ignored"] == [placed["attempt"]]
    assert api.state(placed["job"]) == "running"


def test_each_sync_that_lists_an_attempt_renews_it(api):
    placed = started(api)
    for _ in range(3):
        pass_time(LEASE_S - 10)
        api.broker()
        api.tell(placed, "running")
    assert attempt_states(api, placed["job"]) == ["running"]


def test_a_lost_attempt_is_retried_elsewhere_and_its_late_news_refused(api):
    placed = started(api)
    api.report("b", [T4] * 8)
    lapse(api)
    assert api.job(placed["job"])["assignment"]["node"] == "b"
    assert api.tell(placed, "running")["stop"] == [placed["attempt"]]
    api.tell(placed, "succeeded")
    assert attempt_states(api, placed["job"]) == ["lost", "assigned"]


def test_attempts_run_out(api):
    job = api.place(gpu={}, max_attempts=2)["job"]
    for _ in range(2):
        api.sync("a")
        lapse(api)
    assert (api.state(job), api.job(job)["outcome"]) == (
        "failed",
        "attempt 2 of 2: its lease lapsed",
    )


def test_an_assignment_that_nobody_picks_up_is_withdrawn_at_no_cost(api):
    job = api.place(gpu={}, max_attempts=1)["job"]
    lapse(api)
    assert attempt_states(api, job) == ["withdrawn", "assigned"]


@pytest.mark.parametrize(("handed_out", "state"), [(False, "pending"), (True, "assigned")])
def test_it_is_withdrawn_sooner_if_its_node_falls_silent(api, handed_out, state):
    api.patch("sites/uni", report_ttl_s=10)
    job = api.place(gpu={})["job"]
    if handed_out:
        api.sync("a")
    pass_time(11)
    api.broker()
    assert api.state(job) == state


class TestOutages:
    def outage(self, api, seconds):
        """It ends as the web servers would end it."""
        sql.run("UPDATE core_heartbeat SET seen_at = now() - %(gap)s * interval '1 s'", gap=seconds)
        pass_time(seconds)
        api.broker()
        heartbeats.beat("web")
        sql.run("UPDATE core_heartbeat SET seen_at = now() + '1 day'")

    def test_a_long_one_stops_the_clock_and_costs_no_attempt(self, api):
        placed = started(api, max_attempts=1)
        self.outage(api, 5 * LEASE_S)
        pass_time(LEASE_S - 10)
        api.broker()
        assert api.state(placed["job"]) == "running"
        api.tell(placed, "stopped")
        assert api.state(placed["job"]) == "pending"

    def test_short_ones_extend_a_lease_by_their_length_only_and_excuse_nothing(self, api):
        job = started(api, max_attempts=1)["job"]
        for _ in range(3):
            pass_time(30)
            self.outage(api, 4)
        pass_time(5)
        api.broker()
        assert api.state(job) == "running"
        pass_time(8)
        api.broker()
        assert (api.state(job), attempt_states(api, job)) == ("failed", ["lost"])

    def test_one_before_the_last_renewal_extends_nothing(self, api):
        placed = started(api)
        self.outage(api, 50)
        api.tell(placed, "running")
        lapse(api)
        assert attempt_states(api, placed["job"])[0] == "lost"


class TestCancelling:
    def test_a_waiting_job_is_never_placed(self, api):
        job = api.submit(gpu={"count": 2})
        api.broker()
        assert api.post(f"jobs/{job}/cancel")["state"] == "cancelled"
        api.report("b", [T4] * 2)
        assert api.broker() == 0

    def test_a_job_that_no_node_has_seen_frees_its_gpu_at_once(self, api):
        api.post(f"jobs/{api.place(gpu={})['job']}/cancel")
        assert api.sync("a")["start"] == []
        assert api.place(gpu={})

    @pytest.mark.parametrize("confirmed", [True, False])
    def test_a_running_job_keeps_its_gpu_until_it_has_stopped(self, api, confirmed):
        placed = started(api)
        api.post(f"jobs/{placed['job']}/cancel")
        assert api.tell(placed, "running")["stop"] == [placed["attempt"]]
        waiting = api.submit(gpu={})
        assert api.broker() == 0
        api.tell(placed, "stopped") if confirmed else lapse(api)
        api.broker()
        assert (api.state(placed["job"]), api.state(waiting)) == ("cancelled", "assigned")

    def test_a_finished_job_stays_as_it_ended(self, api):
        done, waiting = started(api), api.submit(gpu={})
        api.tell(done, "succeeded")
        api.post(f"jobs/{done['job']}/cancel", status=409)
        assert api.post("jobs/cancel", {"ids": [done["job"], waiting, 10**12]}) == {
            "cancelled": [waiting],
            "already_finished": [done["job"]],
            "not_found": [10**12],
        }


def test_wall_time_counts_from_running(api):
    placed = api.place(gpu={}, walltime_s=30)
    pass_time(50)
    assert api.tell(placed, "running")["stop"] == []
    pass_time(31)
    assert api.tell(placed, "running")["stop"] == [placed["attempt"]]
    api.tell(placed, "stopped")
    assert (api.state(placed["job"]), attempt_states(api, placed["job"])) == (
        "failed",
        ["timed_out"],
    )


@pytest.mark.parametrize("drained", ["sites/uni", "sites/uni/nodes/a"])
def test_draining_lets_work_finish_and_takes_no_more(api, drained):
    placed = started(api)
    api.patch(drained, state="draining")
    api.report("a", [T4], cpus=2)
    assert api.tell(placed, "running")["stop"] == []
    api.tell(placed, "succeeded")
    assert api.place(gpu={}) is None
    api.patch(drained, state="online")
    assert api.broker() == 1


class TestGateways:
    @pytest.fixture
    def placed(self, api):
        api.site("batch", placement="site", lease_s=LEASE_S)
        return api.place(gpu={"count": 2})

    def test_a_gateway_is_told_the_count(self, api, placed):
        [start] = api.sync(None, site="batch")["start"]
        assert (start["gpus"], start["gpu_count"]) == ([], 2)
        assert api.tell(placed, "queued")["start"] == []
        assert api.state(placed["job"]) == "assigned"

    def test_its_silence_flags_the_attempt_and_requeues_nothing(self, api, placed):
        api.tell(placed, "queued")
        api.post(f"jobs/{placed['job']}/settle", {"state": "lost"}, 409)
        lapse(api)
        assert [job["id"] for job in api.listed("jobs?flagged=true")] == [placed["job"]]
        api.tell(placed, "running")
        assert api.listed("jobs?flagged=true") == []

    def test_a_manager_settles_it(self, api, placed):
        api.tell(placed, "running")
        lapse(api)
        settled = api.manager("mo", "batch").post(f"jobs/{placed['job']}/settle", {"state": "lost"})
        assert settled["state"] == "pending"

    def test_a_device_site_needs_the_nodes_name(self, api):
        assert api.refusal("sites/uni/sync", {})["field"] == "node"


class TestQuarantine:
    def fail_to_start(self, api, node):
        starts = api.sync(node)["start"]
        api.sync(
            node,
            *({"id": s["attempt"], "state": "start_failed", "message": "no CUDA"} for s in starts),
        )
        api.broker()

    def quarantined(self, api):
        return [node["name"] for node in api.listed("sites/uni/nodes") if node["quarantine_reason"]]

    def test_a_node_that_fails_three_jobs_is_quarantined_until_released(self, api):
        api.report("b", [T4] * 8)
        jobs = []
        for _ in range(3):
            assert self.quarantined(api) == []
            jobs.append(api.place(gpu={}, name="first goes to the fuller node")["job"])
            self.fail_to_start(api, "a")
        assert "no CUDA" in api.node("a")["quarantine_reason"]
        assert {api.job(job)["assignment"]["node"] for job in jobs} == {"b"}
        assert api.place(gpu={})["node"] == "b"
        api.manager("mo", "uni").post("sites/uni/nodes/a/release")
        assert api.place(gpu={})["node"] == "a"
        self.fail_to_start(api, "a")
        assert self.quarantined(api) == []

    @pytest.mark.parametrize("bad_jobs", [1, 3])
    def test_jobs_that_start_nowhere_leave_no_node_quarantined(self, api, bad_jobs):
        for node in "abc":
            api.report(node, [T4] * 4)
        jobs = api.submit_many(bad_jobs, gpu={}, max_attempts=9)
        api.broker()
        for node in "abc" * 9:
            self.fail_to_start(api, node)
        assert {api.state(job) for job in jobs} == {"failed"}
        assert self.quarantined(api) == []

    def test_a_job_that_starts_clears_the_count(self, api):
        for state in ("start_failed", "start_failed", "succeeded", "start_failed"):
            api.tell(api.place(gpu={}, max_attempts=1), state)
        assert self.quarantined(api) == []

    def test_a_rack_of_broken_nodes_is_found_out(self, api):
        for node in "abc":
            api.report(node, [T4])
        api.report("good", [T4] * 64)
        jobs = []
        for _ in range(12):
            jobs.append(api.submit(gpu={}))
            api.broker()
            while (placed := api.job(jobs[-1])["assignment"]) and api.state(jobs[-1]) == "assigned":
                api.tell(placed, "succeeded" if placed["node"] == "good" else "start_failed")
                api.broker()
        assert [api.state(job) for job in jobs] == ["failed"] + ["succeeded"] * 11
        assert self.quarantined(api) == ["a", "b", "c"]

    def test_a_mistyped_workdir_is_not_the_nodes_fault(self, api):
        for workdir in ("/x", "/y", "/z"):
            api.tell(api.place(gpu={}, workdir=workdir, max_attempts=1), "start_failed")
        assert self.quarantined(api) == []

    def test_a_job_returns_to_where_it_failed_once_there_is_nowhere_else(self, api):
        api.report("b", [T4 | {"used_mib": 9000}])
        api.tell(api.place(gpu={}), "start_failed")
        assert api.broker() == 0
        api.delete("sites/uni/nodes/b")
        assert api.broker() == 1


def test_late_news_of_an_ordinary_failure_is_not_a_time_out(api):
    placed = started(api, walltime_s=30)
    pass_time(31)
    api.tell(placed, "failed", exit_code=3)
    assert api.job(placed["job"])["outcome"] == "exited with code 3"
