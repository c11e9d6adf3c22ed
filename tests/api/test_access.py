"""Every endpoint, crossed with every kind of caller."""

import json
import re

import pytest
from django.db import transaction
from drf_spectacular.generators import SchemaGenerator

from broker.models import Token
from tests.support.api import InProcess
from tests.support.files import store, store_results
from tests.support.hardware import T4

# Each letter is a caller: Submitter, Other project's submitter, site Token, another site's token
# (X), Manager, another site's manager (N), Administrator.
ALLOWED = {
    "GET me": "SOTXMNA",
    "GET sites": "SOTXMNA",
    "POST sites": "A",
    "GET sites/{name}": "SOTMA",
    "PATCH sites/{name}": "MA",
    "DELETE sites/{name}": "A",
    "POST sites/{name}/reports": "TMA",
    "POST sites/{name}/imports": "TMA",
    "POST sites/{name}/sync": "TA",
    "POST sites/{name}/session": "TA",
    "POST sites/{name}/close-session": "TA",
    "GET sites/{name}/executors": "MA",
    "POST sites/{name}/reset-executor": "MA",
    "GET sites/{site}/attempts/{id}": "TA",
    "GET sites/{name}/node-map": "SOTMA",
    "PUT sites/{name}/node-map": "TMA",
    "GET sites/{name}/projects": "MA",
    "PUT sites/{name}/projects": "MA",
    "GET sites/{site}/nodes": "SOTMA",
    "GET sites/{site}/nodes/{name}": "SOTMA",
    "PATCH sites/{site}/nodes/{name}": "TMA",
    "DELETE sites/{site}/nodes/{name}": "TMA",
    "GET sites/{site}/nodes/{name}/snapshots": "SOTMA",
    "POST sites/{site}/nodes/{name}/release": "MA",
    "POST sites/{site}/nodes/{name}/withdraw-gpu": "MA",
    "POST sites/{site}/nodes/{name}/restore-gpu": "MA",
    "POST sites/{site}/nodes/{name}/forget-missing-gpus": "MA",
    "GET sites/{site}/attempts/{id}/upload": "TA",
    "POST sites/{site}/attempts/{id}/log": "TA",
    "PUT sites/{site}/attempts/{id}/outputs": "TA",
    "GET sites/{site}/attempts/{id}/inputs": "TA",
    "GET sites/{site}/attempts/{id}/secrets": "",  # only an enrolled executor; see test_secrets
    "PUT sites/{site}/attempts/{id}/held-results": "TA",
    "DELETE sites/{site}/attempts/{id}/held-results": "TA",
    "POST sites/{site}/attempts/{attempt}/files": "TA",
    "GET sites/{site}/attempts/{attempt}/files/room": "TA",
    "POST sites/{site}/attempts/{attempt}/files/{id}/confirm": "TA",
    "GET sites/{site}/attempts/{attempt}/files/{id}/manifest": "TA",
    "POST sites/{site}/attempts/{attempt}/files/{id}/links": "TA",
    "GET files": "SOMNA",
    "POST files": "SOA",
    "GET files/room": "SOA",
    "DELETE files/{id}": "SA",
    "POST files/{id}/confirm": "S",
    "GET files/{id}/manifest": "S",
    "POST files/{id}/links": "S",
    "GET pieces/{link}": "",  # a token is no link
    "PUT pieces/{link}": "",
    "GET secrets": "SOMNA",
    "PUT secrets/{name}": "SOMNA",
    "DELETE secrets/{name}": "S",
    "GET gpu-summary": "SOTXMNA",
    "POST imports": "A",
    "POST pilot/update_worker_node": "TMA",
    "POST pilot/update_worker_node_gpu": "TMA",
    "GET jobs": "SOMNA",
    "POST jobs": "SA",
    "GET jobs/counts": "SOMNA",
    "POST jobs/cancel": "SOMNA",
    "GET jobs/{id}": "SMA",
    "GET jobs/{id}/explain": "SMA",
    "GET jobs/{id}/log": "SMA",
    "GET jobs/{id}/outputs": "SA",
    "GET jobs/{id}/checkpoint": "SA",
    "GET jobs/{id}/results": "SA",
    "POST jobs/{id}/cancel": "SMA",
    "POST jobs/{id}/settle": "MA",
    "POST match": "SA",
    "POST uploads": "SOA",
    "POST brokerage/run": "A",
    "GET usage": "SOMNA",
    "GET projects": "SOTXMNA",
    "POST projects": "A",
    "GET projects/{name}": "SA",
    "PATCH projects/{name}": "A",
    "GET users": "A",
    "POST users": "A",
    "GET users/{username}": "A",
    "PATCH users/{username}": "A",
    "GET tokens": "SOMNA",
    "POST tokens": "MA",
    "DELETE tokens/{id}": "MA",
}
# Lists answer everyone. These callers must find nothing of uni or vision in them.
SEE_NOTHING = {
    "sites": "XN",
    "gpu-summary": "XN",
    "jobs": "ON",
    "files": "OMN",
    "usage": "ON",
    "projects": "OTXMN",
    "tokens": "SON",
}


@pytest.fixture
def world(api):
    api.site(nodes={"a": [T4]})
    api.site("elsewhere")
    callers = {
        "S": api.user("ada", "vision"),
        "O": api.user("bo", "speech"),
        "T": api.as_site("uni"),
        "X": api.as_site("elsewhere"),
        "M": api.manager("mo", "uni"),
        "N": api.manager("nell", "elsewhere"),
        "A": api,
    }
    upload = store(callers["S"], {"a": b"x"})
    job = callers["S"].submit(gpu={}, upload=upload["upload"], outputs=["x"], checkpoint=["x"])
    callers["S"].put("secrets/uni", {"value": "x"})
    api.broker()
    placed = api.job(job)["assignment"]
    api.tell(placed, "running")
    callers["T"].enrol("b")
    ids = {
        "jobs": job,
        "sites": placed["attempt"],
        "files": upload["id"],
        "checkpoint": store_results(api, placed, {"x": b"y"}, "checkpoint")["id"],
        "tokens": Token.objects.get(site__name="uni").pk,
    }
    return callers, ids


def test_every_endpoint_is_in_the_table():
    paths = SchemaGenerator().get_schema(public=True)["paths"]
    assert {
        f"{m.upper()} {p.removeprefix('/api/v1/')}" for p in paths for m in paths[p]
    } == ALLOWED.keys()


def test_each_caller_may_do_just_what_the_table_says(world):
    callers, ids = world
    host = {"site": "uni", "host_name": "h", "vendor": "NVIDIA", "model": "T4", "count": 1}
    bodies = {
        "jobs": {"command": ["true"], "project": "vision"},
        "match": {"project": "vision"},
        "tokens": {"site": "uni"},
        "sites/{name}/reset-executor": {"node": "b"},
    }
    found = {}
    for call in ALLOWED:
        method, template = call.split()
        first = template.partition("/")[0]
        name = "a" if "/nodes/" in template else "vision" if first == "projects" else "uni"
        own_id = ids.get("checkpoint" if "{attempt}" in template else first)
        path = "/api/v1/" + template.format(
            name=name, site="uni", id=own_id, attempt=ids["sites"], username="ada", link="made-up"
        )
        body = json.dumps(host if first == "pilot" else bodies.get(template, {})).encode()
        anonymous = InProcess(None).request(method, path, body, {}).status_code
        assert anonymous == (403 if first == "pieces" else 401), call
        found[call] = ""
        for letter, caller in callers.items():
            with transaction.atomic():
                status = caller.request(method, path, body, {}).status_code
                transaction.set_rollback(True)
            assert status < 500, call
            found[call] += letter * (status not in (403, 404))
    assert found == ALLOWED


def test_lists_show_nothing_of_others(world):
    callers, _ = world
    for path, letters in SEE_NOTHING.items():
        assert re.search("'(uni|vision)'", f"{callers['A'].listed(path)}"), path
        for letter in letters:
            assert not re.search("'(uni|vision)'", f"{callers[letter].listed(path)}"), (
                path,
                letter,
            )
