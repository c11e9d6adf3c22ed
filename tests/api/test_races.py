"""Another connection acts between a pass's plan and its commit."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from broker.brokerage import passes
from broker.engine.scheduler import Scheduler
from jobs.models import Attempt
from tests.support.hardware import H100, T4


def on_another_connection(action):
    def run():
        try:
            return action()
        finally:
            connection.close()

    return ThreadPoolExecutor(1).submit(run)


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda api, job: api.post(f"jobs/{job}/cancel"),
        lambda api, job: api.report("a", [T4]),
        lambda api, job: api.delete("sites/uni/nodes/a"),
        lambda api, job: api.patch("sites/uni", state="draining"),
        lambda api, job: api.patch("projects/default", max_gpus=0),
    ],
    ids=["cancelled", "another GPU", "node deleted", "site drained", "quota cut"],
)
def test_a_placement_that_is_overtaken_is_dropped(api, monkeypatch, meanwhile):
    api.site(nodes={"a": [H100]})
    job, plan = api.submit(gpu={"vram": "80GB"}), Scheduler.plan

    def plan_and_be_overtaken(*args):
        if (planned := plan(*args)).groups:
            on_another_connection(lambda: meanwhile(api, job)).result()
        return planned

    monkeypatch.setattr(Scheduler, "plan", plan_and_be_overtaken)
    assert passes.run_pass().placed == 0
    assert not Attempt.objects.exists()


def test_a_job_that_commits_late_is_not_missed(api):
    api.site(nodes={"a": [T4] * 2})
    inserted, may_commit = threading.Event(), threading.Event()

    @transaction.atomic
    def submit_slowly():
        job = api.submit(gpu={})
        inserted.set()
        may_commit.wait(30)
        return job

    slow = on_another_connection(submit_slowly)
    assert inserted.wait(30)
    assert api.place(gpu={})
    may_commit.set()
    job = slow.result()
    assert (api.broker(), api.state(job)) == (1, "assigned")


def test_a_pass_that_fails_leaves_nothing_behind(api, monkeypatch):
    api.site(nodes={"a": [T4]})
    api.submit(gpu={})
    with monkeypatch.context() as patch:
        write = passes._write
        patch.setattr(passes, "_write", lambda *arguments: write(*arguments) or 1 / 0)
        with pytest.raises(ZeroDivisionError):
            passes.run_pass()
    assert not Attempt.objects.exists()
    assert api.broker() == 1
