"""Stated limits, and how many queries things may take."""

import os
import subprocess
import sys

import psycopg
import pytest
from django.test import override_settings

from broker import throttle
from broker.brokerage.passes import run_pass
from tests.support.hardware import T4
from tests.support.samples import ROOT

JOB = {"command": ["true"]}


@override_settings(REQUESTS_PER_S=0.1)
def test_the_rate_of_requests_is_limited_for_all_but_administrators(api, monkeypatch):
    monkeypatch.setattr(throttle, "_busy_until", {})
    ada = api.user("ada", "vision")
    answers = [ada.request("GET", "/api/v1/me", None, {}) for _ in range(4)]
    assert [each.status_code for each in answers][::3] == [200, 429]
    assert int(answers[-1].headers["Retry-After"]) > 0
    assert all(api.get("me") for _ in range(4))


@override_settings(MOST_WAITING_JOBS=3)
def test_a_projects_waiting_jobs_are_limited(api):
    assert (
        "at most 3 jobs"
        in api.user("ada", "vision").post("jobs", [JOB] * 4, 409)["error"]["message"]
    )


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"[" * 100_000, "nested"),
        (b"[" + b"[]," * 3_000_000 + b"[]]", "values"),
        (b'{"gpu": {"models": ["' + b"a*" * 200 + b'"]}}', "255"),
    ],
    ids=["deep", "wide", "pattern"],
)
def test_bodies_past_a_limit_are_refused(api, body, says):
    assert says in api.refusal("match", body)["message"]


def test_production_settings_pass_djangos_checks():
    env = os.environ | {
        "GPUBROKER_BEHIND_TLS_PROXY": "true",
        "GPUBROKER_SECRET_KEY": os.urandom(40).hex(),
    }
    command = [sys.executable, "manage.py", "check", "--deploy", "--fail-level=WARNING"]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("size", [2, 60])
def test_queries_do_not_grow_with_the_work(api, monkeypatch, size):
    api.site()
    api.report("warm-up", [T4])
    api.tell(api.place(gpu={}), "succeeded")
    executed, execute = [], psycopg.Cursor.execute

    def counting(cursor, query, *args, **options):
        executed.append(query)
        return execute(cursor, query, *args, **options)

    def queries(action):
        executed.clear()
        action()
        return len(executed)

    monkeypatch.setattr(psycopg.Cursor, "execute", counting)
    reports = [{"node": f"n{i}", "gpus": [T4] * size} for i in range(size)]
    assert 0 < queries(lambda: api.post("sites/uni/reports", reports)) <= 20
    assert queries(lambda: api.post("sites/uni/reports", reports)) <= 11
    run_pass()
    assert queries(lambda: api.submit_many(size, gpu={"count": 1})) == 2
    assert queries(run_pass) == 6
    assert queries(run_pass) == 2
    placed = api.listed("jobs?limit=1")[0]["assignment"]
    updates = [
        {"id": each["attempt"], "state": "running"} for each in api.sync(placed["node"])["start"]
    ]
    api.sync(placed["node"], *updates)
    assert queries(lambda: api.sync(placed["node"], *updates)) == 5
    assert queries(lambda: api.get("jobs")) == 3
    api.match(gpu={})  # which catches up with the syncs
    assert queries(lambda: api.match(gpu={})) == 2
    assert queries(lambda: api.get("sites/uni/nodes")) == 5


def test_a_job_and_a_page_of_jobs_are_bounded_in_bytes(api):
    def env(kib):
        return {f"V{n}": "x" * 1024 for n in range(kib)}

    refusal = api.refusal("jobs", {"command": ["true"], "env": env(300)})
    assert "limit of 256 KiB" in refusal["message"]
    ids, listed, address = api.submit_many(100, env=env(200)), [], "/api/v1/jobs"
    while address:
        answer = api.request("GET", address, None, {})
        assert len(answer.content) < 5 << 20
        listed += [job["id"] for job in answer.json()["results"]]
        address = answer.json()["next"]
    assert listed == ids[::-1]
