"""Jobs that take other jobs' outputs as inputs."""

import pytest

from broker import housekeeping
from tests.support.api import pass_time
from tests.support.files import attempt_path, store_results
from tests.support.hardware import T4


@pytest.fixture
def first(api):
    api.site(nodes={"a": [T4] * 4})
    placed = api.place(gpu={}, outputs=["x"])
    api.tell(placed, "running")
    return placed


def after(api, *jobs, **fields):
    return api.submit(gpu={}, inputs=[{"path": f"in{j}", "job": j} for j in jobs], **fields)


def test_it_waits_and_says_so_and_then_gets_them(api, first):
    job = after(api, first["job"])
    assert api.broker() == 0
    why = api.explain(job)
    assert (api.state(job), why["waiting_for"]) == ("pending", "dependency")
    assert f"job {first['job']}" in why["summary"]
    outputs = store_results(api, first, {"x": b"1"})["id"]
    api.tell(first, "succeeded")
    api.delete(f"files/{outputs}", 409)
    api.broker()
    api.tell(placed := api.job(job)["assignment"], "running")
    assert api.get(f"{attempt_path(placed)}/inputs") == [
        {"id": outputs, "kind": "outputs", "path": f"in{first['job']}"}
    ]


def test_it_waits_for_all_of_them(api, first):
    second = api.place(gpu={}, outputs=["x"])
    job = after(api, first["job"], second["job"])
    for each, placed in ((first, 0), (second, 1)):
        api.tell(each, "running")
        store_results(api, each, {"x": b"1"})
        api.tell(each, "succeeded")
        assert api.broker() == placed
    assert api.state(job) == "assigned"


@pytest.mark.parametrize(
    ("end", "says"),
    [("failed", "failed"), ("cancel", "was cancelled"), ("succeeded", "no outputs")],
)
def test_a_chain_fails_with_the_job_that_it_needs(api, first, end, says):
    second = after(api, first["job"], outputs=["x"])
    third = after(api, second)
    api.post(f"jobs/{first['job']}/cancel") if end == "cancel" else api.tell(first, end)
    api.broker()
    assert says in api.job(second)["outcome"]
    assert [api.job(each)["end_reason"] for each in (second, third)] == ["dependency_failed"] * 2


@pytest.mark.parametrize(("until", "state"), [("2999", "pending"), ("2020", "failed")])
def test_it_never_starts_on_part_of_the_outputs(api, first, until, state):
    job = after(api, first["job"])
    store_results(api, first, {"x": b"some"})
    hold = {"directory": "/d", "reason": "no room", "until": f"{until}-01-01T00:00:00Z"}
    api.put(f"{attempt_path(first)}/held-results", hold)
    api.tell(first, "succeeded")
    api.broker()
    assert api.state(job) == state


def test_retention_spares_what_a_waiting_job_needs(api, first):
    store_results(api, first, {"x": b"1"})
    api.tell(first, "succeeded")
    job = after(api, first["job"], cpus=999)
    pass_time(400 * 86_400)
    housekeeping.prune()
    assert len(api.listed("files")) == 1
    api.post(f"jobs/{job}/cancel")
    housekeeping.prune()
    assert api.listed("files") == []


def test_outputs_go_only_to_sites_that_their_project_trusts(api, first):
    api.patch("projects/default", trusted_sites=["uni"])
    api.post("projects", {"name": "open"})
    job = {"command": ["true"], "project": "open", "inputs": [{"path": "in", "job": first["job"]}]}
    assert "does not trust" in api.refusal("jobs", job)["message"]
    api.patch("projects/open", trusted_sites=["uni"])
    api.post("jobs", job, 201)


def test_bad_inputs_are_named(api, first):
    ada, plain = api.user("ada", "vision"), api.submit()
    for caller, each, says in [
        (ada, {"job": first["job"]}, "no job"),
        (api, {"job": plain}, "declared no outputs"),
        (api, {}, "either"),
        (api, {"upload": "absent"}, "no such upload"),
        (api, {"job": first["job"], "path": "../up"}, "not inside"),
    ]:
        refusal = caller.refusal("jobs", {"command": ["true"], "inputs": [{"path": "in"} | each]})
        assert says in refusal["message"]
        assert refusal["field"].startswith("inputs[0]")
