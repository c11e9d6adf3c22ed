"""Caps, quotas, sharing, and what the database itself refuses."""

import pytest
from django.db import IntegrityError

from broker.brokerage import cache
from jobs.models import Allocation, Attempt, DeviceClaim
from sites.models import Gpu
from tests.support.api import pass_time
from tests.support.hardware import A10, A100, H100, L40S, T4


@pytest.mark.parametrize(
    "four",
    [
        {"gpu": {"count": 4}},
        {"instance_type": "DGX-CLOUD.GPU.L40S_4x"},
        {"accelerators": [{"type": "l40s", "count": 4}]},
    ],
)
@pytest.mark.parametrize("capped", ["sites/uni", "projects/default"])
def test_caps_count_gpus_and_can_change(api, four, capped):
    api.site(nodes={"a": [L40S] * 8, "b": [L40S] * 8})
    api.patch(capped, max_gpus=6)
    first, second, _ = api.submit_many(3, **four)
    assert api.broker() == 1
    assert api.explain(second)["verdict"] == "busy"
    api.patch(capped, max_gpus=2)
    assert api.explain(second)["verdict"] == "never"
    assert api.state(first) == "assigned"
    api.patch(capped, max_gpus=8)
    assert api.broker() == 1


@pytest.mark.parametrize("capped", ["sites/uni", "projects/default"])
def test_room_under_a_cap_goes_to_a_job_for_other_hardware(api, capped):
    api.site(nodes={"a": [T4], "b": [H100]})
    api.patch(capped, max_gpus=1)
    first = api.place(gpu={"models": ["T4"]})
    assert api.place(gpu={"models": ["H100"]}) is None
    api.tell(first, "succeeded")
    assert api.broker() == 1


def test_quotas_tell_models_apart_and_usage_is_recorded_by_model(api):
    api.site(nodes={"h": [H100] * 8, "t": [T4] * 8}, report_ttl_s=86_400, lease_s=86_400)
    api.post("projects", {"name": "team", "model_quotas": {"H100": 2, "T4": 8}})
    assert api.place(project="team", gpu={"models": ["H100"], "count": 2})
    third = api.submit(project="team", gpu={"models": ["H100"]})
    eight = api.place(project="team", gpu={"models": ["T4"], "count": 8})
    explanation = api.explain(third)
    assert (explanation["verdict"], explanation["waiting_for"]) == ("busy", "quota")
    assert explanation["sites"][0]["reasons"][0]["found"] == "0 left of the H100 quota of 2 GPUs"

    api.tell(eight, "running")
    pass_time(3600)
    api.tell(eight, "succeeded")
    [row] = api.listed("usage")
    assert (row["project"], row["site"], row["model"]) == ("team", "uni", "T4")
    assert row["gpu_hours"] == pytest.approx(8, abs=0.1)


def test_a_mixed_batch_site_counts_against_every_model_it_has(api):
    api.site(nodes={"h": [H100] * 4, "t": [T4] * 4}, placement="site")
    api.patch("projects/default", model_quotas={"H100": 1})
    api.submit_many(3, gpu={})
    assert api.broker() == 1


def test_ranked_alternatives_are_tried_in_order(api):
    api.site(nodes={"h": [H100], "a": [A100] * 4})
    ranked = [{"models": ["H100"]}, {"models": ["A100"], "count": 2}]
    placed = [api.place(gpu=ranked) for _ in range(2)]
    assert [(p["node"], len(p["gpus"]), p["alternative"]) for p in placed] == [
        ("h", 1, 0),
        ("a", 2, 1),
    ]


class TestSharing:
    def test_counts_reported_mib(self, api):
        api.site(nodes={"a": [L40S]})
        api.submit_many(24, gpu={"share_mib": 2000})
        assert api.broker() == 23

    def test_a_share_fits_on_one_device_and_never_on_the_sum(self, api):
        api.site(nodes={"a": [T4] * 2})
        api.submit_many(3, gpu={"share_mib": 10_000})
        assert api.broker() == 2
        assert api.match(gpu={"share_mib": 16_000})["verdict"] == "never"

    def test_fractions_fill_one_device_before_the_next(self, api):
        api.site(nodes={"a": [H100] * 2})
        api.submit_many(10, gpu={"fraction": 0.1})
        assert api.broker() == 10
        assert api.place(gpu={})["gpus"] == ["1"]

    def test_whole_and_shared_never_meet(self, api):
        api.site(nodes={"a": [T4]})
        share = api.place(gpu={"share_mib": 1})
        assert api.place(gpu={}) is None
        api.tell(share, "succeeded")
        assert api.broker() == 1
        assert api.place(gpu={"share_mib": 1}) is None

    def test_a_share_of_each_of_several_gpus(self, api):
        api.site(nodes={"a": [T4] * 3})
        api.submit_many(4, gpu={"count": 2, "fraction": 0.6})
        assert api.broker() == 1

    def test_shares_count_in_proportion_against_a_cap(self, api):
        api.site(nodes={"a": [T4] * 4}, max_gpus=1)
        api.submit_many(6, gpu={"fraction": 0.25})
        assert api.broker() == 4

    @pytest.mark.parametrize("settings", [{"sharing": False}, {"placement": "site"}])
    def test_a_site_may_not_share(self, api, settings):
        api.site(nodes={"a": [T4]}, **settings)
        assert api.codes(gpu={"share_mib": 1000}) == ["no_sharing"]

    def test_a_restart_and_a_repeated_report_forget_nothing(self, api):
        api.site(nodes={"a": [T4]})
        api.place(gpu={"share_mib": 12_000})
        cache.discard()
        api.report("a", [T4])
        api.broker()
        assert api.place(gpu={"share_mib": 8000}) is None
        assert list(DeviceClaim.objects.values_list("share_mib", flat=True)) == [12_000]


class TestWhatIsNotOffered:
    def test_memory_in_outside_use(self, api):
        api.site(nodes={"a": [A10 | {"vram_mib": 24576, "used_mib": 20_000}]})
        assert api.codes(gpu={"share_mib": 8000}) == api.codes(gpu={}) == ["outside_use"]
        job = api.submit(gpu={"share_mib": 8000})
        assert api.broker() == 0
        api.report("a", [A10 | {"vram_mib": 24576, "used_mib": 511}])
        api.broker()
        assert api.state(job) == "assigned"

    def test_our_own_use_is_not_outside_use(self, api):
        api.site(nodes={"a": [T4]})
        placed = api.place(gpu={})
        started_at = api.job(placed["job"])["attempts"][0]["assigned_at"]
        api.report("a", [T4 | {"used_mib": 9000}], observed_at=started_at)
        api.tell(placed, "succeeded")
        api.report("a", [T4 | {"used_mib": 9001}], observed_at=started_at)
        assert api.place(gpu={})

    def test_an_unhealthy_or_withdrawn_gpu(self, api):
        api.site(nodes={"a": [T4 | {"healthy": False}, T4, T4]})
        api.post("sites/uni/nodes/a/withdraw-gpu", {"gpu": "1", "reason": "fan"})
        api.report("a", [T4 | {"healthy": False}, T4, T4], cpus=4)
        assert api.place(gpu={})["gpus"] == ["2"]
        assert api.place(gpu={}) is None
        api.post("sites/uni/nodes/a/restore-gpu", {"gpu": "1"})
        assert api.broker() == 1

    def test_a_gpu_that_shrank_keeps_its_jobs_and_takes_no_more(self, api):
        api.site(nodes={"a": [T4]})
        placed = api.place(gpu={"share_mib": 10_000})
        api.report("a", [T4 | {"vram_mib": 8000}])
        assert api.place(gpu={"share_mib": 1}) is None
        assert api.state(placed["job"]) == "assigned"


class TestTheDatabaseRefuses:
    def copy_of(self, placed, **changes):
        attempt, allocation = Attempt.objects.get(pk=placed["attempt"]), Allocation.objects.get()
        for row in (attempt, allocation):
            row.pk, row._state.adding = None, True
            vars(row).update(changes, attempt_id=attempt.pk)
            row.save()
        return allocation

    def test_a_second_live_attempt(self, api):
        api.site(nodes={"a": [T4]})
        with pytest.raises(IntegrityError, match="one_live_attempt"):
            self.copy_of(api.place(gpu={}))

    @pytest.mark.parametrize(
        ("first", "second"), [(None, None), (None, 1), (1, None), (15_000, 361)]
    )
    def test_an_overbooked_gpu(self, api, first, second):
        api.site(nodes={"a": [T4]})
        copy = self.copy_of(api.place(gpu={"share_mib": first}), job_id=api.submit())
        with pytest.raises(IntegrityError, match="overbooked"):
            DeviceClaim.objects.create(allocation=copy, gpu=Gpu.objects.get(), share_mib=second)

    @pytest.mark.parametrize("job", [{"cpus": 3}, {"memory_mib": 600}])
    def test_an_overbooked_node(self, api, job):
        api.site()
        api.report("a", cpus=4, memory_mib=1000)
        with pytest.raises(IntegrityError, match="overbooked"):
            self.copy_of(api.place(**job), job_id=api.submit())
