"""Both ends share the wire types, and neither trips over what the other, or the past, adds."""

import msgspec
import pytest

from core import sql
from gpubroker.protocol.explanations import Explanation
from gpubroker.protocol.jobs import JobDetail, JobSpec
from gpubroker.protocol.sync import SyncAnswer
from jobs.models import Job
from jobs.requirements.request import JobRequest
from tests.support.hardware import T4


@pytest.fixture
def api(api):
    api.site(nodes={"a": [T4] * 2})
    return api


def from_the_future(value, key=None):
    if isinstance(value, list):
        return [from_the_future(each) for each in value]
    if not isinstance(value, dict) or key in ("env", "gpu", "requirement"):
        return value
    return {name: from_the_future(each, name) for name, each in value.items()} | {"novel": [1]}


def test_clients_and_executors_ignore_fields_that_they_do_not_know(api):
    job = api.place(gpu={})["job"]
    for kind, answer in (
        (SyncAnswer, api.sync("a")),
        (JobDetail, api.job(job)),
        (Explanation, api.match(gpu={"count": 2})),
    ):
        assert msgspec.convert(from_the_future(answer), kind) == msgspec.convert(answer, kind)


def test_the_broker_ignores_them_from_an_executor_but_not_from_a_person(api):
    report = from_the_future({"node": "a", "gpus": [T4]})
    assert api.refusal("sites/uni/reports", report)["field"].endswith("novel")
    assert api.refusal("jobs", {"command": ["true"], "novel": 1})["field"] == "novel"
    agent = api.enrol("a", novel=1)
    assert agent.post("sites/uni/reports", [report])["nodes"][0]["gpus"] == 1
    placed = api.place(gpu={})
    update = {"id": placed["attempt"], "state": "succeeded"}
    agent.post("sites/uni/sync", from_the_future({"node": "a", "attempts": [update]}))
    assert api.state(placed["job"]) == "succeeded"


def test_a_request_only_adds_limits_to_the_wire_type():
    def defaults(kind):
        return {field.name: getattr(kind(), field.name) for field in msgspec.structs.fields(kind)}

    assert defaults(JobRequest) == defaults(JobSpec)


def test_a_stored_job_is_not_judged_again(api):
    odd = {"name": "n" * 999, "env": {"1st-name": "x"}, "max_attempts": 0, "gpu": {"gone": 1}}
    job = api.submit(gpu={})
    Job.objects.update(request={"command": ["true"], "since_removed": True} | odd)
    api.broker()
    [start] = api.sync("a")["start"]
    for shown in (start["job"], api.job(job), api.listed("jobs")[0]):
        assert odd.items() <= shown.items()


def test_a_stored_job_that_cannot_be_read_at_all_is_parked_and_the_sync_goes_on(api):
    damaged, sound = api.submit_many(2, gpu={})
    Job.objects.filter(pk=damaged).update(request={"command": 7})
    api.broker()
    assert [start["job"]["id"] for start in api.sync("a")["start"]] == [sound]
    assert "cannot be read" in api.explain(damaged)["summary"]


def test_a_stored_report_that_would_now_be_refused_blocks_no_new_one(api):
    sql.run("""UPDATE sites_report SET body = '{"node": "a", "cpus": -1, "gone": 1}'""")
    assert api.report("a", [T4] * 3)["nodes"][0]["gpus"] == 3
