"""Real agents: clones, resets, restores, and state that cannot be read."""

import json

import pytest

from tests.running.conftest import Site
from tests.support.stack import Up, eventually, gpubroker, still_running

NODE = "--node=wrk"


def waiting_for_go(site):
    return f"until [ -e {site.shared}/go ]; do sleep 0.1; done; echo done | tee out"


def crash(agent):
    agent.kill()
    agent.wait()


@pytest.mark.parametrize(("copied", "code"), [(False, 3), (True, 1)])
def test_of_two_agents_with_one_name_the_second_is_refused(site, copied, code):
    site.agent(NODE)
    long = site.running(waiting_for_go(site))
    ending = site.second("agent", NODE, "--no-containers", copied=copied)
    script = f"echo $GPUBROKER_JOB_ID >>{site.shared}/ran"
    ids = site.client.submit_many([{"command": ["sh", "-c", script]}] * 100)
    said, exit_code = ending()
    assert (exit_code, "the agent of wrk is" in said) == (code, True)
    (site.shared / "go").touch()
    assert {site.client.wait(job, 120).state for job in [*ids, long]} == {"succeeded"}
    assert sorted(map(int, (site.shared / "ran").read_text().split())) == ids
    assert (site.attempts(long), site.nodes()[0]["flags"]) == (["succeeded"], ["name_clash"])


def test_a_reinstalled_machine_gets_its_name_back_from_a_manager(site):
    crash(site.agent(NODE))
    (site.directory / "wrk.credential").unlink()
    assert site.agent(NODE).wait(60) == 3
    site.live.cli("node", "reset", "wrk", "--site", site.name)
    site.agent(NODE)
    assert site.run("true")[0].state == "succeeded"


def test_a_reset_costs_a_working_agent_nothing(site):
    site.agent(NODE)
    job = site.running(waiting_for_go(site))
    site.live.cli("node", "reset", "wrk", "--site", site.name)
    (site.shared / "go").touch()
    assert (site.client.wait(job, 60).state, site.log(job)) == ("succeeded", "begun\ndone\n")


def test_the_credential_outlasts_a_change_of_the_brokers_address(site):
    agent = site.agent(NODE)
    agent.terminate()
    agent.wait()
    site.agent(NODE, url=site.live.url.replace("127.0.0.1", "localhost"))
    assert site.run("true")[0].state == "succeeded"


def without(*keys):
    def damage(file):
        order = inner = json.loads(file.read_text())
        for key in keys[:-1]:
            inner = inner[key]
        del inner[keys[-1]]
        file.write_text(json.dumps(order))

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        without("gpu_count"),
        without("job", "outputs"),
        lambda file: file.write_bytes(b"\xff\0"),
        lambda file: file.unlink(),
    ],
    ids=["a required field", "an optional field", "garbage", "no file"],
)
def test_a_job_whose_order_cannot_be_read_carries_on(site, tmp_path, damage):
    agent = site.agent()
    job = site.running(waiting_for_go(site), outputs=["out"])
    crash(agent)
    damage(*site.directory.glob("*/attempts/*/order.json"))
    site.agent()
    assert site.run("true")[0].state == "succeeded"
    (site.shared / "go").touch()
    site.client.wait(job, 60)
    assert site.attempts(job) == ["succeeded"]
    assert site.client.fetch(job, tmp_path)[0].read_text() == "done\n"


def test_what_cannot_be_read_and_cannot_be_replaced_is_kept(site):
    agent = site.agent()
    job = site.running(waiting_for_go(site), max_attempts=1)
    crash(agent)
    (site.shared / "go").touch()
    [result] = eventually(lambda: list(site.directory.glob("*/attempts/*/result.json")))
    result.write_text('{"from": "a later release"}')
    (stranger := result.parents[1] / "999999999" / "order.json").parent.mkdir()
    stranger.write_text("?")
    agent = site.agent()
    site.client.wait(job, 60)
    site.run("true")
    eventually(lambda: len(list(site.directory.glob("*/jobs/*"))) == 1)
    assert stranger.read_text() == "?"
    assert [out.read_text() for out in site.directory.glob("*/jobs/*/work/out")] == ["done\n"]


@pytest.mark.slow
def test_after_a_restore_no_id_is_given_out_again_and_the_agent_stops_the_unknown(
    node_directory, tmp_path
):
    backup = tmp_path / "backup"
    with Up(tmp_path / "old") as old:
        own, port = Site(old, *node_directory), old.url.rpartition(":")[2]
        own.agent()
        gpubroker("backup", backup, "--data-dir", old.data_dir)
        first = own.running(f"echo $$ >>{own.shared}/pids; exec sleep 300")
        used = {(first, old.job(first)["assignment"]["attempt"])}
    for name in ("new", "again"):
        with Up(tmp_path / name, port, [f"--restore={backup}"]) as new:
            new.get(f"jobs/{first}", 404)
            job, log = own.run("echo mine")
            assert (job.state, log) == ("succeeded", "mine\n")
            assert all(
                job.id > old_job and job.assignment.attempt > attempt for old_job, attempt in used
            )
            used.add((job.id, job.assignment.attempt))
            eventually(lambda: not still_running(own.pids()))
    with Up(tmp_path / "again", port):
        assert own.submit("true") == job.id + 1
    crash(own.processes[0])
