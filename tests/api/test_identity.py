"""Only a node's own agent, in its newest session, can act as that node."""

import pytest

from sites.actions import prune_pilots
from tests.admin.conftest import Browser
from tests.support.api import InProcess, pass_time
from tests.support.files import archive
from tests.support.hardware import H100, T4

OTHER = "x" * 32


@pytest.fixture
def token(api):
    api.site()
    return api.as_site("uni")


@pytest.fixture
def agent(token):
    agent = token.enrol("a")
    agent.report("a", [T4] * 2)
    return agent


def ask(token, status, **fields):
    asked = {"node": "a", "credential": "c" * 32, "instance": "two", "host": "clone"} | fields
    return token.post("sites/uni/session", asked, status)


def test_nobody_else_can_act_as_an_enrolled_node(api, token, agent):
    placed = api.place(gpu={}, upload=api.post("uploads", archive("x"))["id"])
    agent.sync("a")
    files = f"sites/uni/attempts/{placed['attempt']}"
    forged = {"node": "a", "attempts": [{"id": placed["attempt"], "state": "succeeded"}]}
    guess = InProcess(token.token, "guess")
    for stranger in (token, token.enrol("b"), guess, api.manager("mo", "uni"), api):
        stranger.post("sites/uni/sync", forged, 403)
        stranger.post("sites/uni/reports", {"node": "a", "gpus": [H100]}, 403)
        closed = {"node": "a", "source": "declared", "unavailable": "forged"}
        stranger.post("sites/uni/reports", [closed], 403)
        stranger.post("sites/uni/close-session", {"node": "a"}, 403)
        stranger.get(files, 403)
        stranger.get(f"{files}/upload", 403)
        stranger.post(f"{files}/log", b"forged", 403)
        stranger.put(f"{files}/outputs", archive("x"), 403)
        ask(stranger, 403, credential=OTHER)
    assert agent.get(f"{files}/upload")
    assert (api.state(placed["job"]), len(api.node("a")["gpus"])) == ("assigned", 2)


def test_a_session_is_nothing_without_a_working_token(api, token, agent):
    [issued] = [each for each in api.listed("tokens") if each["site"]]
    api.delete(f"tokens/{issued['id']}")
    agent.post("sites/uni/sync", {"node": "a"}, 401)
    assert api.as_site("uni").enrol("a").sync("a")["node_known"]


def test_an_import_only_fills_the_gaps_of_an_enrolled_node(api, token):
    token.enrol("a").report("a", [{"id": "0"}])
    imported = token.post(
        "sites/uni/imports", [{"node": name, "gpus": [H100] * 8} for name in "ab"]
    )
    assert [each["outcome"] for each in imported["nodes"]] == ["ignored", "created"]
    assert "an agent measures a," in imported["notes"][0]
    token.report("a", accelerators=[{"type": "T4"}])
    assert [gpu["model"] for gpu in api.node("a")["gpus"]] == ["T4"]


def test_removing_the_node_with_the_sites_token_frees_no_name(api, token, agent):
    token.delete("sites/uni/nodes/a")
    ask(token, 403, credential=OTHER)
    agent.report("a", [T4])
    agent.delete("sites/uni/nodes/a")
    ask(token, 201, credential=OTHER)


def test_a_manager_resets_it(api, token, agent):
    placed = api.place(gpu={})
    assert agent.sync("a")["start"]
    token.post("sites/uni/reset-executor", {"node": "a"}, 403)
    api.manager("mo", "uni").post("sites/uni/reset-executor?reason=reinstalled", {"node": "a"})
    api.post("sites/uni/reset-executor", {"node": "a"}, 404)
    successor = token.enrol("a", credential=OTHER, instance="two")
    agent.post("sites/uni/sync", {"node": "a"}, 403)
    later = api.place(gpu={})
    # The first may have been started by the machine that was reset.
    assert [each["attempt"] for each in successor.sync("a")["start"]] == [later["attempt"]]
    successor.post("sites/uni/sync", {"node": "a", "leaving": True})
    assert (api.state(placed["job"]), api.state(later["job"])) == ("assigned", "pending")
    assert "reinstalled" in Browser("mo").text("core/entry/")


def test_a_restart_fences_the_old_session_and_is_told_again_what_to_start(api, token, agent):
    api.place(gpu={})
    [first] = agent.sync("a")["start"]
    [again] = token.enrol("a").sync("a")["start"]
    assert again["attempt"] == first["attempt"]
    agent.post("sites/uni/sync", {"node": "a"}, 403)


@pytest.mark.parametrize("node", ["a", None])
def test_a_copy_is_refused_once_the_original_is_heard_and_the_admin_names_it(api, token, node):
    api.report("a", [T4])
    api.patch("sites/uni", placement="device" if node else "site")
    original = token.enrol(node)
    assert ask(token, 503, node=node)["error"]["code"] == "not_yet"
    assert "name clash" not in Browser("admin").text("")
    pass_time(6)
    original.sync(node)
    assert "running on one" in ask(token, 409, node=node, asking_for_s=6)["error"]["message"]
    original.sync(node)
    assert "on the host one. Another, on clone, was refused" in Browser("admin").text("")
    assert [each["clash"] for each in api.listed("sites/uni/executors")] == ["clone"]
    assert ("name_clash" in api.node("a")["flags"]) == bool(node)
    pass_time(86_401)
    assert "name clash" not in Browser("admin").text("")


def test_a_rebooted_machine_is_told_again_what_to_start_once_its_old_self_is_quiet(
    api, token, agent
):
    api.place(gpu={})
    assert agent.sync("a")["start"]
    ask(token, 503, instance="one", boot="later")
    pass_time(60)
    assert token.enrol("a", boot="later").sync("a")["start"]


@pytest.mark.parametrize("state", [None, "running"])
def test_a_copy_that_takes_over_can_neither_start_nor_end_the_originals_jobs(
    api, token, agent, state
):
    placed = api.place(gpu={})
    agent.tell(placed, state) if state else agent.sync("a")
    pass_time(60)
    copy = token.enrol("a", instance="two")
    answer = copy.tell(placed, "stopped")
    assert (answer["start"], answer["ignored"]) == ([], [placed["attempt"]])
    copy.get(f"sites/uni/attempts/{placed['attempt']}", 404)
    agent.post("sites/uni/sync", {"node": "a"}, 403)
    assert api.state(placed["job"]) == (state or "assigned")


def test_a_manager_cannot_enrol_with_their_own_token(api, token):
    assert "the site's token" in ask(api.manager("mo", "uni"), 403)["error"]["message"]


def test_one_that_has_signed_off_is_taken_over_at_once(token, agent):
    agent.post("sites/uni/close-session", {"node": "a"})
    ask(token, 403, credential=OTHER)
    ask(token, 201)


def test_killed_pilots_are_pruned_once_they_hold_nothing(api, token, agent):
    for name in ("idle", "busy"):
        (pilot := token.enrol(name, pilot=True)).report(name, [H100] * (name == "busy"))
    token.enrol("never-reported", pilot=True)
    pilot.tell(api.place(gpu={"vram": "80GB"}, max_attempts=1), "running")

    def left_after(seconds):
        pass_time(seconds)
        api.broker()
        prune_pilots()
        nodes = [node["name"] for node in api.listed("sites/uni/nodes")]
        return nodes, [each["node"] for each in api.listed("sites/uni/executors")]

    assert left_after(500) == (["a", "busy", "idle"], ["a", "busy", "idle", "never-reported"])
    assert left_after(200) == (["a", "busy"], ["a", "busy"])
    assert left_after(2400) == (["a"], ["a"])
