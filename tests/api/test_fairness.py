import csv
import time
from collections import Counter

import pytest
from django.test import override_settings

from broker.brokerage import cache
from tests.support.api import pass_time
from tests.support.hardware import H100, T4


@pytest.fixture
def api(api):
    api.site(report_ttl_s=10**7, lease_s=10**7)
    api.post("projects", {"name": "heavy", "weight": 3})
    api.post("projects", {"name": "light"})
    return api


def test_projects_get_gpus_by_weight_whatever_their_priorities(api):
    api.submit_many(20, project="light", gpu={}, priority=10**6)
    api.submit_many(20, project="heavy", gpu={"count": 2})
    api.report("a", [T4] * 16)
    api.broker()
    assert Counter(job["project"] for job in api.listed("jobs?state=assigned")) == {
        "heavy": 6,
        "light": 4,
    }


def test_within_a_project_priority_comes_before_age(api):
    jobs = [
        api.submit(gpu={}, priority=0),
        api.submit(gpu={"vram": 1}, priority=5),
        api.submit(gpu={}, priority=5),
    ]
    api.report("a", [T4])
    order = []
    for _ in jobs:
        api.broker()
        [job] = api.listed("jobs?state=assigned")
        order.append(job["id"])
        api.tell(job["assignment"], "succeeded")
    assert order == [jobs[1], jobs[2], jobs[0]]


def test_past_gpu_time_counts(api):
    api.report("a", [T4])
    first = api.place(gpu={})
    api.tell(first, "running")
    older, newer = api.submit(gpu={}), api.submit(gpu={}, project="light")
    pass_time(3600)
    api.tell(first, "succeeded")
    api.broker()
    assert (api.state(older), api.state(newer)) == ("pending", "assigned")


@pytest.mark.parametrize(("walltime_s", "waits"), [(3600, [1800, 2400]), (None, [None, None])])
def test_position_and_estimate(api, walltime_s, waits):
    api.report("a", [H100])
    api.tell(api.place(gpu={}, walltime_s=walltime_s), "running")
    pass_time(1800)
    api.submit(gpu={"count": 9})  # wants other hardware, so it is nobody's rival
    explanations = [api.explain(job) for job in api.submit_many(2, gpu={}, walltime_s=600)]
    assert [each["position"] for each in explanations] == [1, 2]
    assert [each["estimated_wait_s"] for each in explanations] == pytest.approx(waits, abs=60)
    assert ("about 30 minutes" if walltime_s else "unknown") in explanations[0]["summary"]


def test_position_reflects_fair_share(api):
    api.report("a", [T4])
    api.place(gpu={})
    own = api.submit_many(5, gpu={})
    other = api.submit(gpu={}, project="light")
    assert [api.explain(job)["position"] for job in (other, own[0], own[4])] == [1, 2, 6]


@override_settings(HOLD_AFTER_S=0)
def test_a_hold_is_stored_so_that_every_process_honours_it(api):
    api.report("big", [T4] * 8)
    first = api.place(gpu={})
    large = api.submit(gpu={"count": 8})
    api.broker()
    time.sleep(1.05)
    api.broker()
    cache.discard()
    assert api.explain(large)["held"]["node"] == "big"
    assert api.codes(gpu={}) == ["held"]
    assert api.place(gpu={}) is None
    api.tell(first, "succeeded")
    api.broker()
    assert api.state(large) == "assigned"


class TestUsage:
    @pytest.fixture
    def api(self, api):
        api.report("a", [{"model": "=cmd()", "vram_mib": 1000}])
        placed = api.place(gpu={"fraction": 0.5}, project="light")
        api.tell(placed, "running")
        pass_time(4 * 3600)
        self.started_at = api.job(placed["job"])["attempts"][0]["started_at"]
        return api

    def test_a_running_share_counts_in_proportion(self, api):
        assert api.listed("usage")[0]["gpu_hours"] == pytest.approx(2, abs=0.05)
        assert api.listed("usage?project=heavy") == []

    def test_only_the_period_counts(self, api):
        assert api.listed(f"usage?until={self.started_at}") == []
        assert api.get("usage?since=yesterday", 400)["error"]["field"] == "since"

    def test_csv_keeps_text_as_text(self, api):
        [row] = csv.DictReader(api.get("usage?format=csv").decode().splitlines())
        assert (row["project"], row["model"]) == ("light", "'=cmd()")

    def test_it_is_seen_by_the_project_and_the_site_alone(self, api):
        viewers = [api.user("in", "light"), api.manager("mo", "uni"), api.user("out", "heavy")]
        assert [len(viewer.listed("usage")) for viewer in viewers] == [1, 1, 0]
