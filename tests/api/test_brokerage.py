"""The gate, the filter and the two placements."""

import pytest

from tests.support.api import pass_time
from tests.support.hardware import A100, H100, T4


@pytest.mark.parametrize(
    ("settings", "job", "code"),
    [
        ({"gpu_capable": False}, {"gpu": {}}, "not_gpu_capable"),
        ({"gpu_only": True}, {}, "gpu_only"),
        ({"state": "draining"}, {"gpu": {}}, "site_draining"),
        ({"state": "offline"}, {}, "site_offline"),
        ({}, {"gpu": {}, "exclude_sites": ["uni"]}, "site_excluded"),
        ({}, {"gpu": {}, "sites": ["other"]}, "site_not_listed"),
    ],
)
def test_the_gate_skips_a_site_whatever_monitoring_says(api, settings, job, code):
    api.site(nodes={"a": [H100]}, **settings)
    api.site("other")
    assert api.codes(**job) == [code]
    assert api.place(**job) is None


@pytest.mark.parametrize(("field", "goes_to"), [("exclude_sites", "uni"), ("sites", "renamed")])
def test_a_site_that_a_job_names_is_followed_through_a_rename(api, field, goes_to):
    api.site()
    job = api.submit(gpu={}, **{field: ["uni"]})
    api.patch("sites/uni", name="renamed")
    api.site()  # another takes the name
    wrong = "renamed" if goes_to == "uni" else "uni"
    api.report("a", [T4], wrong)
    assert (api.broker(), api.explain(job)["verdict"]) == (0, "never")
    api.report("a", [T4], goes_to)
    api.broker()
    assert api.job(job)["assignment"]["site"] == goes_to


def test_a_site_that_is_removed_and_added_again_is_known_by_its_name(api):
    api.site()
    job = api.submit(gpu={}, exclude_sites=["uni"])
    api.delete("sites/uni")
    api.site(nodes={"a": [T4]})
    assert api.explain(job)["sites"][0]["reasons"][0]["code"] == "site_excluded"


def test_opening_the_gate_places_the_waiting_job(api):
    api.site(nodes={"a": [H100]}, gpu_capable=False)
    job = api.submit(gpu={})
    assert api.broker() == 0
    api.patch("sites/uni", gpu_capable=True)
    assert api.broker() == 1
    assert api.state(job) == "assigned"


def test_a_site_can_limit_its_projects(api):
    api.site(nodes={"a": [H100]})
    api.post("projects", {"name": "vision"})
    api.put("sites/uni/projects", {"projects": ["vision"]})
    assert api.codes(gpu={}) == ["project_not_allowed"]
    assert api.fitting(gpu={}, project="vision") == {"uni"}
    api.put("sites/uni/projects", {"projects": []})
    assert api.fitting(gpu={}) == {"uni"}


def test_the_summary_line_counts_sites_by_cause(api):
    api.site("cpu-farm", gpu_capable=False)
    api.site(nodes={"a": [A100] * 8, "b": [A100] * 8})
    explanation = api.match(gpu={"vram": ">=80GB"})
    assert (
        explanation["summary"]
        == "none of 2 sites fits: 1 has no GPU capability, 1 has too little VRAM"
    )
    [reason] = explanation["sites"][1]["reasons"]
    assert (reason["wanted"], reason["found"], reason["gpus"]) == (">=80GB", "40GB (40960 MiB)", 16)
    assert api.get("jobs/counts")["pending"] == 0


def test_a_jobs_gpus_are_of_one_class_on_one_node(api):
    api.site(nodes={"a": [A100, T4], "b": [A100]})
    assert set(api.codes(gpu={"count": 2})) == {"gpu_count"}
    api.report("c", [T4, A100, T4])
    assert api.place(gpu={"count": 2})["gpus"] == ["0", "2"]


@pytest.mark.parametrize(
    ("job", "code"), [({"cpus": 2.5}, "cpus_busy"), ({"memory_mib": 2000}, "memory_busy")]
)
def test_cpu_and_memory_are_booked_with_the_gpus(api, job, code):
    api.site()
    api.report("a", [T4] * 4, cpus=5, memory_mib=4000)
    api.submit_many(3, gpu={}, **job)
    assert api.broker() == 2
    assert api.codes(gpu={}, **job) == [code]


@pytest.mark.parametrize("job", [{"cpus": 1}, {"memory_mib": 1}, {"architecture": "#x86_64"}])
def test_a_node_that_does_not_say_fails_only_jobs_that_ask(api, job):
    api.site(nodes={"a": [T4]})
    assert [reason["found"] for reason in api.reasons(gpu={}, **job)] == ["unknown"]
    assert api.place(gpu={})
    assert api.place()


def test_cpu_architecture_is_checked(api):
    api.site()
    api.report("arm", [T4], cpu_arch="arm64")
    api.report("intel", [T4], cpu_arch="x86_64")
    assert api.place(architecture="#aarch64&nvidia")["node"] == "arm"


def test_cpu_jobs_take_a_cpu_each_and_prefer_nodes_without_gpus(api):
    api.site()
    api.report("gpu", [T4], cpus=1)
    api.report("plain", [], cpus=2)
    assert [(api.place() or {}).get("node") for _ in range(4)] == ["plain", "plain", "gpu", None]


def test_an_assigned_job_says_why_the_other_sites_were_passed_over(api):
    api.site("big", {"a": [H100]})
    api.site("small", {"a": [T4]})
    explanation = api.explain(api.place(gpu={"vram": "80GB"})["job"])
    assert explanation["destination"]["site"] == "big"
    assert [site["verdict"] for site in explanation["sites"]] == ["fits", "never"]
    assert api.match(gpu={"vram": "80GB"})["verdict"] == "busy"


def test_match_names_the_place_that_the_job_then_gets(api):
    api.site(nodes={"a": [T4] * 4, "b": [T4] * 2, "c": [H100] * 2})
    destination, placed = api.match(gpu={"count": 2})["destination"], api.place(gpu={"count": 2})
    assert (
        (destination["node"], destination["gpus"])
        == (placed["node"], placed["gpus"])
        == ("b", ["0", "1"])
    )


class TestBatchSites:
    def test_the_batch_system_picks_the_node(self, api):
        api.site(nodes={"a": [A100] * 4}, placement="site")
        placed = api.place(gpu={"count": 2, "models": ["A100"]})
        assert (placed["site"], placed["node"], placed["gpus"]) == ("uni", None, [])

    def test_every_class_must_fit(self, api):
        api.site(nodes={"a": [A100], "b": [T4], "login": []}, placement="site")
        assert {"mixed_site", "vram"} <= set(api.codes(gpu={"vram": "40GB"}))
        assert api.fitting(gpu={"vram": "16GB"}) == {"uni"}
        job = api.submit(gpu={"vram": "40GB"})
        assert api.broker() == 0
        api.delete("sites/uni/nodes/b")
        api.broker()
        assert api.state(job) == "assigned"

    def test_a_node_must_be_large_enough(self, api):
        api.site(nodes={"a": [A100] * 2, "b": [A100] * 2}, placement="site")
        assert api.codes(gpu={"count": 4}) == ["gpu_count"]

    def test_with_no_monitoring_only_a_plain_request_passes(self, api):
        api.site(placement="site")
        assert api.codes(gpu={"vendor": "nvidia"}) == ["no_monitoring"]
        api.submit_many(20, gpu={})
        assert api.broker() == 8

    def test_hosts_that_are_known_must_do_though_their_gpus_are_not(self, api):
        api.site(placement="site")
        api.report("a", cpus=4)
        assert "cpus" in api.codes(gpu={}, cpus=64)
        assert api.fitting(gpu={}, cpus=4) == {"uni"}

    def test_placement_cannot_change_under_live_attempts(self, api):
        api.site(nodes={"a": [A100]}, placement="site")
        placed = api.place(gpu={})
        api.patch("sites/uni", 409, placement="device")
        api.tell(placed, "succeeded")
        api.patch("sites/uni", placement="device")

    def test_capacity_is_the_cap_or_else_the_gpus_seen(self, api):
        api.site(nodes={"a": [A100] * 3}, placement="site")
        api.submit_many(9, gpu={})
        assert api.broker() == 3
        api.patch("sites/uni", max_gpus=5)
        assert api.broker() == 2

    def test_the_shorter_queue_per_gpu_is_preferred(self, api):
        api.site("large", {"a": [A100] * 6}, placement="site", max_gpus=100)
        api.site("small", {"a": [A100] * 2}, placement="site", max_gpus=100)
        api.submit_many(16, gpu={})
        api.broker()
        assert len(api.listed("jobs?site=large")) == 12

    def test_a_free_device_is_preferred_to_a_queue(self, api):
        api.site("batch", {"a": [A100] * 8}, placement="site")
        api.site(nodes={"a": [A100]})
        assert [api.place(gpu={})["site"] for _ in range(2)] == ["uni", "batch"]

    def test_cpu_jobs_are_capped(self, api):
        api.site(placement="site", max_cpu_jobs=2)
        api.submit_many(3)
        assert api.broker() == 2
        assert api.codes() == ["max_cpu_jobs"]

    def test_reports_last_longer(self, api):
        api.site(nodes={"a": [A100]}, placement="site")
        pass_time(29 * 86_400)
        assert api.fitting(gpu={"models": ["A100"]}) == {"uni"}
        pass_time(2 * 86_400)
        assert api.fitting(gpu={"models": ["A100"]}) == set()
