"""One definition of what is live and free, which everything reads."""

import re
from collections import Counter
from importlib import import_module

import pytest
from django.db import transaction
from prometheus_client.parser import text_string_to_metric_families

from broker.brokerage import cache
from broker.brokerage.reassignment import reassign_unattended
from core import sql
from sites.models import Site
from tests.admin.conftest import Browser
from tests.support.api import pass_time
from tests.support.hardware import H100, T4

STATES = ("free", "busy", "out_of_service")


def totals(api):
    """Free, busy and out of service, by each page and call that gives totals."""
    admin, families = Browser("admin"), api.request("GET", "/metrics", None, {}).text
    metric = Counter()
    for family in text_string_to_metric_families(families):
        for sample in family.samples if family.name == "gpubroker_gpus" else ():
            metric[sample.labels["state"]] += sample.value
    site_page = admin.text(f"sites/site/{Site.objects.get().pk}/change/")
    rows = re.findall(r"<td>(\d+)</td>" * 3 + "</tr>", site_page)
    return {
        tuple(metric[state] for state in STATES),
        tuple(map(int, re.findall(r"<strong>(\d+)</strong>GPUs", admin.text("")))),
        tuple(sum(map(int, column)) for column in zip(*rows, strict=True)),
    }


def by_device(api):
    """The same, by each that gives the state of each GPU."""
    admin = Browser("admin")
    nodes = api.listed("sites/uni/nodes")
    states = Counter(gpu["state"] for node in nodes for gpu in node["gpus"] + node["missing_gpus"])
    badges = Counter(re.findall(r"gb-badge[^>]*>([a-z ]+)<", admin.text("sites/gpu/")))
    bars = re.findall(r"</span>(\d+) of (\d+)(?:, (\d+) out)?<", admin.text("sites/node/"))
    busy, total, out = (sum(int(bar[i] or 0) for bar in bars) for i in range(3))
    return {
        tuple(states[state] for state in STATES),
        tuple(badges[state.replace("_", " ")] for state in STATES),
        (total - busy - out, busy, out),
    }


@pytest.mark.parametrize(
    ("change", "counts", "in_service"),
    [
        (lambda api: None, (6, 2, 0), 8),
        (lambda api: api.patch("sites/uni", state="draining"), (0, 1, 7), 0),
        (lambda api: api.patch("sites/uni", state="offline"), (0, 1, 7), 0),
        (lambda api: api.patch("sites/uni", gpu_capable=False), (0, 1, 7), 0),
        (lambda api: api.patch("sites/uni/nodes/b", state="draining"), (3, 1, 4), 4),
        (lambda api: api.report("b", [T4, T4 | {"healthy": False}]), (4, 1, 3), 5),
        (lambda api: api.report("b", [T4] * 4, unavailable="cordoned"), (3, 1, 4), 4),
        (lambda api: (pass_time(601), api.report("a", [H100] * 4)), (3, 1, 4), 4),
        (lambda api: api.report("a", [H100 | {"id": "renamed"}]), (3, 2, 1), 4),
    ],
    ids=[
        "open",
        "drained",
        "offline",
        "no GPU jobs",
        "node drained",
        "sick",
        "cordoned",
        "silent",
        "suspect",
    ],
)
def test_one_count_everywhere_and_it_is_what_brokerage_can_place(api, change, counts, in_service):
    api.site(nodes={"a": [H100] * 4, "b": [T4] * 3 + [T4 | {"used_mib": 9000}]})
    api.tell(api.place(gpu={"vram": "80GB"}), "running")
    change(api)
    summary = api.listed("gpu-summary")
    assert totals(api) | by_device(api) == {counts}
    assert sum(row["idle"] for row in summary) == counts[0]
    assert sum(row["in_service"] for row in summary) == in_service
    api.submit_many(9, gpu={})
    assert api.broker() == counts[0]


@pytest.mark.parametrize(("state", "counts"), [("online", (1, 7, 0)), ("draining", (0, 7, 1))])
def test_a_batch_sites_jobs_count_once(api, state, counts):
    api.site(nodes={"a": [T4] * 4, "b": [H100] * 4}, placement="site")
    api.submit_many(7, gpu={})
    api.broker()
    api.report("a", [T4 | {"used_mib": 9000}] * 4)  # our own jobs, as an import sees them
    api.patch("sites/uni", state=state)
    assert totals(api) == {counts}
    assert sum(row["busy"] for row in api.listed("gpu-summary")) == 7
    assert not re.search(r">(free|busy)<|\d of 4", Browser("admin").text("sites/gpu/"))


@pytest.mark.parametrize(
    ("view", "old", "new"),
    [
        ("SUMMARY", "gpus::bigint,", "0::bigint AS gpus,"),
        ("NODES", "n.quarantine_reason <> ''", "true"),
        ("GPUS", "NOT g.healthy", "true"),
    ],
)
def test_the_views_decide_what_brokerage_does(api, view, old, new):
    api.site(nodes={"a": [T4]})
    api.submit(gpu={})
    definition = getattr(import_module("broker.migrations.0002_availability"), view)
    with transaction.atomic():
        sql.run(definition.replace("CREATE", "CREATE OR REPLACE").replace(old, new))
        assert (api.match(gpu={})["verdict"], api.broker()) == ("never", 0)
        transaction.set_rollback(True)
    cache.discard()
    assert api.broker() == 1


class TestANodeWithNoAgent:
    @pytest.fixture(params=["enrolled", "with the site's token"])
    def agent(self, api, request):
        api.site(nodes={"imported": [T4]})  # the tighter fit
        agent = api.enrol("real") if request.param == "enrolled" else api
        agent.report("real", [T4] * 2)
        agent.sync("real")
        return agent

    def test_it_is_the_last_resort(self, api, agent):
        assert [api.place(gpu={})["node"] for _ in range(3)] == ["real", "real", "imported"]

    def test_a_gateway_or_a_second_choice_is_better(self, api, agent):
        api.report("imported", [H100])
        assert api.place(gpu=[{"vram": "80GB"}, {}])["node"] == "real"
        api.site("batch", {"n": [H100]}, placement="site")
        api.sync(None, site="batch")
        assert api.place(gpu={"vram": "80GB"})["site"] == "batch"

    def test_its_job_moves_once_there_is_room_where_it_will_run(self, api, agent):
        first, _, stuck = (api.place(gpu={}, max_attempts=1) for _ in range(3))
        pass_time(31)
        reassign_unattended()
        assert api.job(stuck["job"])["assignment"]["attempt"] == stuck["attempt"]
        agent.tell(first, "succeeded")
        reassign_unattended()
        api.broker()
        assert api.job(stuck["job"])["assignment"]["node"] == "real"


def test_a_node_whose_agent_has_died_is_a_last_resort_until_it_is_heard_again(api):
    api.site()
    dead, alive = api.enrol("dead"), api.enrol("alive")
    dead.report("dead", [T4])  # the tighter fit
    alive.report("alive", [T4] * 8)
    pass_time(121)
    alive.sync("alive")
    assert api.match(gpu={})["destination"]["node"] == "alive"
    dead.sync("dead")
    assert api.match(gpu={})["destination"]["node"] == "dead"


def test_a_retry_returns_to_its_agent_rather_than_go_to_a_node_with_none(api):
    api.site(nodes={"imported": [T4]})
    (agent := api.enrol("real")).report("real", [T4])
    agent.tell(placed := api.place(gpu={}), "stopped")
    api.broker()
    assert [each["node"] for each in api.job(placed["job"])["attempts"]] == ["real", "real"]


def test_a_node_that_has_gone_leaves_nothing_in_memory(api):
    api.site(nodes={"a": [T4], "b": [T4]})
    placed = api.place(gpu={})
    api.tell(placed, "succeeded")
    for name in "ab":
        api.delete(f"sites/uni/nodes/{name}")
    api.broker()
    with cache.borrowed() as kept:
        assert kept.scheduler.fleet.loads == {}
