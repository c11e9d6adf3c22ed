import os
import signal

import pytest

from gpubroker.protocol.log_limits import HEAD_BYTES, TAIL_BYTES
from tests.running.conftest import as_root
from tests.support.samples import SAMPLES, needs_samples
from tests.support.stack import descendants, eventually, gpubroker, still_running


def variables(log):
    return dict(line.split("=", 1) for line in log.splitlines())


def family(site):
    """A script that starts a child, a daemon and itself, and notes their process ids."""
    note = f"echo $! >>{site.shared}/pids"
    return f"sleep 300 & {note}; (setsid sleep 300 & {note}); echo $$ >>{site.shared}/pids"


def test_a_job_gets_its_gpus_by_uuid_and_a_clean_environment(site):
    site.agent(OUR_SECRET="1")
    own = {"EPOCHS": "$(id) `x` 'y'", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    job, log = site.run("env", gpu={"count": 2}, env=own)
    env = variables(log)
    assert env["CUDA_VISIBLE_DEVICES"] == ",".join(job.assignment.gpus) == "GPU-sim-n-0,GPU-sim-n-1"
    assert (env["EPOCHS"], env["GPUBROKER_JOB_ID"]) == (own["EPOCHS"], f"{job.id}")
    assert "OUR_SECRET" not in env
    assert variables(site.run("env")[1])["CUDA_VISIBLE_DEVICES"] == ""
    shared = variables(site.run("env", gpu={"fraction": 0.25})[1])
    assert (shared["GPUBROKER_GPU_SHARE_MIB"], shared["GPUBROKER_GPU_FRACTION"]) == (
        "20389",
        "0.249",
    )
    eventually(lambda: not list(site.directory.glob("*/jobs/*")))


def test_awkward_files_cost_the_job_nothing_and_the_agent_nothing(site, tmp_path):
    site.agent("--keep-results=1s")
    deep = (
        "mkdir deep; cd deep; i=0; while [ $i -lt 1500 ]; do mkdir d && cd -P d; i=$((i+1)); done"
    )
    script = f"mkdir out; cd out; ln -s . a; ln -s . b; touch m.pt $(printf 'caf\\351.pt'); echo a >/dev/stderr; cd ..; {deep}"
    job, log = site.run(script, outputs=["out/**/*.pt"])
    assert (job.state, log.split("\n")[0]) == ("succeeded", "a")
    assert site.client.fetch(job.id, tmp_path) == [tmp_path / "out/m.pt"]
    eventually(lambda: not os.listdir(next(site.directory.glob("*/jobs"))))  # noqa: PTH208


def test_following_a_cancelled_job_shows_its_last_words(site):
    site.agent()
    job = site.running("trap 'sleep 1; echo saved; exit' TERM; sleep 300 & wait")
    site.client.cancel(job)
    assert b"".join(site.client.logs(job, follow=True)) == b"begun\nsaved\n"


def test_exit_codes(site):
    site.agent()
    commands = (
        ["sh", "-c", "exit 3"],
        ["no-such-program"],
        ["sh", "-c", "kill -KILL $$"],
        ["/dev/null"],
    )
    jobs = [
        site.client.wait(job_id, 60)
        for job_id in site.client.submit_many({"command": c} for c in commands)
    ]
    assert [(job.state, job.exit_code) for job in jobs] == [
        ("failed", code) for code in (3, 127, 137, 126)
    ]
    assert "no-such-program: not found" in site.log(jobs[1].id)


def test_a_workdir_is_entered_and_a_missing_one_is_a_failure_to_start(site):
    site.agent()
    assert site.run("pwd", workdir=f"{site.shared}")[1] == f"{site.shared}\n"
    job, _ = site.run("pwd", workdir="/no/such/place", max_attempts=1)
    assert "could not start" in job.outcome
    assert "/no/such/place" in job.outcome


def test_a_long_log_keeps_its_start_and_its_end(site):
    site.agent()
    _, log = site.run("echo first; head -c 40000000 /dev/zero; echo last")
    assert log.startswith("first\n")
    assert log.endswith("last\n")
    assert "bytes left out]" in log
    assert len(log) < HEAD_BYTES + TAIL_BYTES + (3 << 20)


@pytest.mark.parametrize("ending", ["exit", "cancel", "wall time", "agent stops"])
def test_nothing_of_a_job_outlives_it(site, ending):
    agent = site.agent()
    limit = {"walltime_s": 1} if ending == "wall time" else {}
    rest = "" if ending == "exit" else "; trap 'echo told to stop; exit 1' TERM; sleep 300 & wait"
    job = site.running(family(site) + rest, gpu={}, **limit)
    pids = site.pids(3)
    if ending == "cancel":
        site.client.cancel(job)
    if ending == "agent stops":
        agent.terminate()
    state = {
        "exit": "succeeded",
        "cancel": "stopped",
        "wall time": "timed_out",
        "agent stops": "lost",
    }[ending]
    eventually(lambda: site.attempts(job) == [state])
    assert still_running(pids) == set()
    assert ("told to stop" in site.log(job)) == (ending != "exit")


def test_a_job_that_ignores_term_is_killed_before_its_lease_lapses_though_the_agent_is_frozen(site):
    site.live.patch(f"sites/{site.name}", lease_s=4)
    agent = site.agent()
    job = site.running(f"trap '' TERM; {family(site)}; sleep 300", max_attempts=1)
    pids = site.pids(3)
    agent.send_signal(signal.SIGSTOP)
    assert "lease lapsed" in site.client.wait(job, 60).outcome
    assert still_running(pids) == set()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGHUP])
def test_a_restart_takes_the_job_up_and_runs_nothing_twice(site, how):
    agent = site.agent()
    job = site.running(f"until [ -e {site.shared}/go ]; do sleep 0.1; done; echo done")
    if how == signal.SIGKILL:
        agent.kill()
        agent.wait()
        site.agent()
    else:  # a new program finds the tools afresh
        (site.tools / "nvidia-smi").unlink()
        agent.send_signal(how)
        eventually(lambda: site.nodes()[0]["missing_gpus"])
    (site.shared / "go").touch()
    assert site.client.wait(job, 60).state == "succeeded"
    assert (site.log(job), site.attempts(job)) == ("begun\ndone\n", ["succeeded"])


def test_a_job_whose_shim_was_killed_is_cleared_away(site):
    agent = site.agent()
    job = site.running(f"{family(site)}; sleep 300", max_attempts=1)
    pids = site.pids(3)
    [shim] = [pid for pid, command in descendants(agent.pid).items() if "shim" in command]
    os.kill(shim, signal.SIGKILL)
    assert site.client.wait(job, 60).state == "failed"
    assert still_running(pids) == set()


def test_it_rides_out_an_outage_of_the_broker(site):
    site.agent()
    job = site.running(f"until [ -e {site.shared}/go ]; do sleep 0.1; done; echo done")
    site.live.process.send_signal(signal.SIGSTOP)  # so that it restarts nothing yet
    try:
        stack = descendants(site.live.process.pid)
        [server] = [pid for pid, command in stack.items() if "granian" in command]
        web = [server, *descendants(server)]
        os.killpg(server, signal.SIGKILL)
        eventually(lambda: not still_running(web))
        (site.shared / "go").touch()
        eventually(lambda: list(site.directory.glob("*/attempts/*/result.json")))
    finally:
        site.live.process.send_signal(signal.SIGCONT)
    assert site.client.wait(job, 60).state == "succeeded"
    assert site.log(job) == "begun\ndone\n"


def test_a_hung_tool_withholds_the_gpus_and_stops_nothing_else(site):
    site.live.patch(f"sites/{site.name}", report_ttl_s=3)
    site.agent("--tool-timeout-s=1")
    working = (site.tools / "xml").read_text()
    site.tool("nvidia-smi", "sleep 300")
    eventually(lambda: "unhealthy" in site.nodes()[0]["flags"])
    waiting = site.submit("true", gpu={})
    assert site.run("true")[0].state == "succeeded"
    assert site.live.state(waiting) == "pending"
    site.describe(working)
    assert site.client.wait(waiting, 60).state == "succeeded"


def test_a_pilot_offers_only_what_its_batch_job_was_given_and_signs_off(site):
    pilot = site.agent(
        SLURM_JOB_ID="77", CUDA_VISIBLE_DEVICES="1,GPU-sim-n-3", SLURM_MEM_PER_NODE="4000"
    )
    [node] = site.nodes()
    assert [gpu["id"] for gpu in node["gpus"]] == ["GPU-sim-n-1", "GPU-sim-n-3"]
    assert (node["name"].endswith("-77"), node["memory_mib"]) == (True, 4000)
    job = site.running(gpu={})
    pilot.terminate()
    assert pilot.wait(60) == 0
    assert (site.nodes(), site.live.state(job)) == ([], "pending")


def test_a_pilot_with_nothing_to_do_leaves(site):
    assert site.agent("--pilot", "--idle-exit-s=1").wait(60) == 0
    assert site.nodes() == []


@needs_samples
def test_real_captures_and_mig_uuids(site):
    instances = "".join(f"  MIG 1g.20gb     Device  {i}: (UUID: MIG-0000-{i})\n" for i in range(4))
    listing = f"GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-513536b6-7d19-9063-b049-1e69664bb298)\n{instances}"
    site.describe((SAMPLES / "nvidia-smi-xml/a100-80gb-mig-v12.xml").read_text(), listing)
    site.agent()
    assert site.run("echo $CUDA_VISIBLE_DEVICES", gpu={"vram": "10GB"})[1] == "MIG-0000-0\n"


def test_an_amd_job_gets_rocms_variable_alone(site):
    (site.tools / "nvidia-smi").unlink()
    card = '{"Card Series": "AMD Instinct MI210", "VRAM Total Memory (B)": "68702699520"}'
    site.tool("rocm-smi", f"""echo '{{"card0": {card}, "card1": {card}}}'""")
    site.agent()
    env = variables(site.run("env", gpu={"count": 2, "vendor": "amd"})[1])
    assert (env["ROCR_VISIBLE_DEVICES"], "CUDA_VISIBLE_DEVICES" in env) == ("0,1", False)


def test_a_wrong_token_or_placement_ends_it_with_the_cause(site):
    options = [
        "agent",
        f"--site={site.name}",
        "--trust-jobs",
        "--no-containers",
        f"--state-dir={site.directory}",
    ]
    assert (
        "token"
        in gpubroker(*options, env=site.live.env | {"GPUBROKER_TOKEN": "x"}, status=3).stderr
    )
    site.live.patch(f"sites/{site.name}", placement="site")
    assert "gpubroker gateway" in gpubroker(*options, env=site.live.env, status=2).stderr


@as_root
class TestAsRoot:
    def test_projects_cannot_read_each_other_or_the_token(self, site):
        site.live.post("projects", {"name": site.name})
        agent = site.agent()
        first = site.running("echo private >file; id -u; pwd; exec sleep 300")
        uid, directory = eventually(
            lambda: site.log(first).split()[2:] and site.log(first).split()[1:]
        )
        script = (
            f"id -u; cat {directory}/file /proc/{agent.pid}/environ; ls {site.directory}/*/attempts"
        )
        _, log = site.run(script, project=site.name)
        assert log.split()[0] not in (uid, "0")
        assert log.count("Permission denied") == 3

    def test_a_project_can_be_mapped_to_an_account(self, site):
        site.agent("--run-as=default=daemon")
        assert site.run("id -un")[1] == "daemon\n"

    def test_neither_outputs_nor_a_workdir_reach_what_only_root_may_read(self, site):
        (site.directory / "closed/open").mkdir(parents=True)
        (site.directory / "closed").chmod(0o700)
        (site.directory / "closed/open/secret").write_text("secret")
        site.agent()
        job, _ = site.run(f"ln -s {site.directory}/closed/open/secret out", outputs=["out"])
        assert "Permission denied" in job.holding
        assert list(site.client.files(job=job.id)) == []
        job, log = site.run("cat secret", workdir=f"{site.directory}/closed/open", max_attempts=1)
        assert (job.state, log) == ("failed", "")
