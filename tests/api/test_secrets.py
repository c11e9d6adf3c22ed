"""Who is shown a secret or an `env` value, and how secrets are stored."""

import pytest
from django.conf import settings
from django.db import connection
from django.test import override_settings

from core import sql
from jobs import secrets
from jobs.models import SecretGrant
from tests.admin.conftest import Browser
from tests.support.files import attempt_path
from tests.support.hardware import T4

VALUE = "hf_correct-horse"


@pytest.fixture
def ada(api):
    api.site(nodes={"a": [T4] * 2})
    ada = api.user("ada", "vision")
    ada.put("secrets/HF_TOKEN", {"value": VALUE})
    return ada


@pytest.fixture
def agent(api, ada):
    return api.as_site("uni").enrol("a")


def handed_out(api, ada, agent):
    job = ada.submit(gpu={}, secrets=["HF_TOKEN"])
    api.broker()
    [start] = agent.sync("a")["start"]
    assert VALUE not in f"{start}"
    return api.job(job)["assignment"] | {"job": job}


def test_only_the_executor_that_has_the_job_gets_it_and_only_while_it_runs(api, ada, agent):
    placed = handed_out(api, ada, agent)
    address = f"{attempt_path(placed)}/secrets"
    assert agent.get(address) == {"HF_TOKEN": VALUE}
    neighbour = api.as_site("uni").enrol("b", credential="d" * 32, instance="two")
    for other in (ada, api, api.as_site("uni"), api.manager("mo", "uni"), neighbour):
        assert other.request("GET", f"/api/v1/{address}", None, {}).status_code in (403, 404)
    agent.tell(placed, "succeeded")
    agent.get(address, 404)
    secrets.forget_ended_grants()
    assert not SecretGrant.objects.exists()


def test_it_is_in_no_answer_page_table_or_log(api, ada, agent, caplog):
    shown = [ada.put("secrets/HF_TOKEN", {"value": VALUE})]
    placed = handed_out(api, ada, agent)
    agent.get(f"{attempt_path(placed)}/secrets")
    job = placed["job"]
    shown += [ada.get(path) for path in ("secrets", "me", "jobs", f"jobs/{job}")]
    for body in (
        {"value": [VALUE]},
        {"value": f"{VALUE}\0"},
        VALUE,
        f'{{"value": {VALUE}'.encode(),
    ):
        shown.append(ada.put("secrets/HF_TOKEN", body, 400))
    shown += map(Browser("admin").text, (f"jobs/job/{job}/change/", "core/entry/"))
    shown += [sql.run(f"SELECT t::text FROM {t} t") for t in connection.introspection.table_names()]
    assert "HF_TOKEN" in f"{shown}"
    assert VALUE not in f"{shown}{caplog.text}"


def test_a_job_names_only_its_submitters_secrets(api, ada):
    job = {"command": ["true"], "secrets": ["HF_TOKEN"]}
    bo = api.user("bo", "vision")
    assert "gpubroker secret set HF_TOKEN" in bo.refusal("jobs", job)["message"]
    assert bo.listed("secrets") == []
    assert "in `env` too" in ada.refusal("jobs", job | {"env": {"HF_TOKEN": "x"}})["message"]
    assert "GPUs" in ada.refusal("jobs", job | {"secrets": ["CUDA_VISIBLE_DEVICES"]})["message"]
    assert ada.put("secrets/a=b", {"value": "x"}, 400)["error"]["field"] == "name"


def test_a_running_job_keeps_the_value_that_it_started_with(api, ada, agent):
    first = handed_out(api, ada, agent)
    agent.get(f"{attempt_path(first)}/secrets")
    agent.tell(first, "running")
    waiting = ada.submit(gpu={}, secrets=["HF_TOKEN"])
    ada.delete("secrets/HF_TOKEN")
    assert agent.get(f"{attempt_path(first)}/secrets") == {"HF_TOKEN": VALUE}
    api.broker()
    agent.tell(first, "running")
    refusal = agent.get(f"{attempt_path(api.job(waiting)['assignment'])}/secrets", 400)
    assert "deleted the secret HF_TOKEN" in refusal["error"]["message"]


def test_the_key_can_be_rotated_and_a_wrong_key_destroys_nothing(api, ada, agent):
    address = f"{attempt_path(handed_out(api, ada, agent))}/secrets"
    with override_settings(ENCRYPTION_KEYS=["new"]):
        secrets.rotate()
        assert "no key that opens" in agent.get(address, 400)["error"]["message"]
    with override_settings(ENCRYPTION_KEYS=["new", *settings.ENCRYPTION_KEYS]):
        secrets.rotate()
    agent.get(address, 400)
    with override_settings(ENCRYPTION_KEYS=["new"]):
        assert agent.get(address) == {"HF_TOKEN": VALUE}


def test_a_project_can_limit_the_sites_that_it_trusts(api, ada, agent):
    placed = handed_out(api, ada, agent)
    api.site("lab", nodes={"b": [T4]})
    assert ada.fitting(gpu={}) == {"uni", "lab"}
    api.patch("projects/vision", 400, trusted_sites=["\0"])
    ada.patch("projects/vision", 403, trusted_sites=["lab"])
    api.patch("projects/vision", trusted_sites=["lab"])
    assert (ada.fitting(gpu={}), ada.codes(gpu={})) == ({"lab"}, ["site_not_trusted"])
    job = ada.submit(gpu={})
    api.broker()
    assert api.job(job)["assignment"]["site"] == "lab"
    refusal = agent.get(f"{attempt_path(placed)}/secrets", 400)
    assert "no longer trusts" in refusal["error"]["message"]


def test_removing_the_only_trusted_site_does_not_open_the_others(api, ada):
    api.site("lab")
    api.patch("projects/vision", trusted_sites=["lab"])
    assert "vision" in api.delete("sites/lab", 409)["error"]["message"]


def test_only_the_submitter_sees_env_values(api, ada):
    job = ada.submit(gpu={}, env={"KEY": VALUE})
    api.broker()
    assert ada.job(job)["env"] == ada.listed("jobs")[0]["env"] == {"KEY": VALUE}
    for other in (api.user("bo", "vision"), api.manager("mo", "uni"), api):
        assert other.job(job)["env"] == other.listed("jobs")[0]["env"] == {"KEY": "(hidden)"}
    assert VALUE not in Browser("admin").text(f"jobs/job/{job}/change/")
    assert VALUE not in f"{api.post(f'jobs/{job}/cancel')}"
