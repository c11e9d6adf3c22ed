"""Against a real one-node Slurm on loopback, whose four GPUs are stand-in device files."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from uuid import uuid4

import pytest

from tests.running.conftest import as_root
from tests.running.test_checkpoints import COUNTS, latest, when_ready
from tests.support.secrets import traces_of
from tests.support.stack import eventually, still_running

PATH = f"/usr/sbin:{os.defpath}"
pytestmark = [
    as_root,
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmd", path=PATH), reason="Slurm is not installed"),
]

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=4000 Gres=gpu:4
PartitionName=gpu Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def slurm():
    root = Path(tempfile.mkdtemp(prefix="gpubroker-slurm-", dir="/tmp"))
    root.chmod(0o755)
    host = socket.gethostname().partition(".")[0]
    (root / "slurm.conf").write_text(
        CONFIG.format(host=host, root=root, ports=[free_port(), free_port()])
    )
    (root / "gres.conf").write_text(f"Name=gpu File={root}/gpu[0-3]\n")
    for index in range(4):
        (root / f"gpu{index}").symlink_to("/dev/null")
    (root / "munge.key").write_bytes(os.urandom(128))
    (root / "munge.key").chmod(0o600)
    env = {"PATH": PATH, "SLURM_CONF": f"{root}/slurm.conf"}

    def ask(*command):
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout

    munge = [
        f"--{name}={root}/munge.{file}"
        for name, file in [
            ("socket", "socket"),
            ("key-file", "key"),
            ("pid-file", "pid"),
            ("seed-file", "seed"),
        ]
    ]
    daemons = [subprocess.Popen(["munged", "--foreground", "--force", *munge], env=env)]
    try:
        eventually((root / "munge.socket").exists)
        daemons += [subprocess.Popen([name, "-D"], env=env) for name in ("slurmctld", "slurmd")]
        eventually(lambda: ask("sinfo", "-h", "-p", "gpu", "-o", "%t").strip() == "idle", 60)
        ask.conf = env["SLURM_CONF"]
        yield ask
        ask("scancel", "--me")
        eventually(lambda: not ask("squeue", "-h"), 60)
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait(60)
        shutil.rmtree(root)


@pytest.fixture
def gateway(site, slurm):
    site.live.patch(f"sites/{site.name}", placement="site")
    return lambda *options: site.start(
        "gateway", "--scheduler=slurm", *options, SLURM_CONF=slurm.conf
    )


def test_a_job_gets_its_gpus_and_its_text_stays_text(site, gateway, tmp_path):
    gateway("--partition=gpu")
    (tmp_path / "input").write_text("uploaded\n")
    awkward = "$(touch /tmp/x) `id` ${HOME} '\"\n#SBATCH --uid=0\n"
    script = 'cat input; printf %s "$1$TEXT"; echo $CUDA_VISIBLE_DEVICES >out; env | grep -c TOKEN; [ $(id -u) != 0 ] && exit 3'
    job = site.client.submit(
        ["sh", "-c", script, "sh", awkward],
        name='"; rm -rf $HOME #',
        env={"TEXT": awkward},
        gpu={"count": 2},
        cpus=2,
        memory_mib=100,
        upload=site.client.upload(tmp_path),
        outputs=["out"],
    )
    assert site.client.wait(job.id, 60).exit_code == 3
    assert site.log(job.id) == f"uploaded\n{awkward}{awkward}0\n"
    assert site.client.fetch(job.id, tmp_path)[0].read_text() == "0,1\n"


def test_a_restart_picks_the_job_up_and_cancelling_reaches_slurm(site, gateway, slurm):
    first = gateway()
    job = site.running(f"echo $$ >>{site.shared}/pids; exec sleep 300", gpu={}, walltime_s=3600)
    assert slurm("squeue", "-h", "-o", "%j %l").split() == [f"gpubroker-{job}", "1:00:00"]
    first.send_signal(signal.SIGKILL)
    first.wait()
    gateway()
    site.client.cancel(job)
    eventually(lambda: site.attempts(job) == ["stopped"])
    eventually(lambda: not still_running(site.pids()))
    assert len(site.pids()) == 1


def test_a_job_that_ends_while_the_gateway_is_away_is_reported(site, gateway):
    first = gateway()
    job = site.running(f"until [ -e {site.shared}/go ]; do sleep 0.1; done; echo done")
    first.terminate()
    first.wait()
    (site.shared / "go").touch()
    gateway()
    assert (site.client.wait(job, 60).state, site.log(job)) == ("succeeded", "begun\ndone\n")


@pytest.mark.parametrize(("copied", "code"), [(False, 3), (True, 1)])
def test_of_two_gateways_the_second_is_refused(site, gateway, slurm, copied, code):
    gateway()
    first, _ = site.run("true")
    assert first.assignment.batch_id.isdecimal()
    ending = site.second("gateway", copied=copied, SLURM_CONF=slurm.conf)
    ids = [site.submit(f"echo $GPUBROKER_JOB_ID >>{site.shared}/ran") for _ in range(8)]
    assert ending()[1] == code
    assert {site.client.wait(job, 120).state for job in ids} == {"succeeded"}
    assert sorted(map(int, (site.shared / "ran").read_text().split())) == ids
    assert site.live.listed(f"sites/{site.name}/executors")[0]["clash"]


def test_a_queued_job_can_be_cancelled(site, gateway, slurm):
    gateway("--partition=closed")
    job = site.submit("true")
    eventually(lambda: slurm("squeue", "-h", "-p", "closed"))
    site.client.cancel(job)
    eventually(lambda: site.attempts(job) == ["stopped"])
    assert slurm("squeue", "-h", "-p", "closed") == ""


@pytest.mark.parametrize("dies_first", [False, True])
def test_a_job_that_slurm_ends_is_tried_again(site, gateway, slurm, dies_first):
    gateway()
    job = site.running("echo $$; exec sleep 300")
    if dies_first:  # Slurm signals the processes one after another
        pid = int(eventually(lambda: site.log(job).split()[1:])[0])
        os.kill(pid, signal.SIGTERM)
        eventually(lambda: not still_running([pid]))
    slurm("scancel", f"--name=gpubroker-{job}")
    eventually(lambda: site.attempts(job) == ["lost", "running"])


def test_a_long_log_is_bounded_and_a_missing_workdir_is_a_failure_to_start(site, gateway):
    gateway()
    _, log = site.run("echo first >/dev/stderr; head -c 30000000 /dev/zero; echo last")
    assert (log[:6], log[-5:]) == ("first\n", "last\n")
    assert "could not start" in site.run("true", workdir="/absent", max_attempts=1)[0].outcome


def test_it_waits_for_a_controller_that_is_away(site, gateway):
    flag = site.shared / "tried"
    site.tool(
        "sbatch",
        f'[ -e {flag} ] && exec /usr/bin/sbatch "$@"; touch {flag}; echo Unable to contact slurm controller; exit 1',
    )
    gateway()
    assert site.run("true", max_attempts=1)[0].state == "succeeded"


def test_a_secret_is_in_no_batch_script_and_is_masked(site, gateway, slurm):
    site.client.set_secret("KEY", value := f"{uuid4().hex}\n'$(id)'")
    gateway()
    go = f"until [ -e {site.shared}/go ]; do sleep 0.1; done"
    job = site.running(f'echo "$KEY" | rev; {go}; echo "$KEY"', secrets=["KEY"])
    eventually(lambda: value[:32][::-1] in site.log(job))
    assert traces_of(value[:32], site.directory, Path(slurm.conf).parent) == []
    (site.shared / "go").touch()
    site.client.wait(job, 60)
    assert site.log(job).endswith(f"\n{'*' * len(value)}\n")
    eventually(lambda: not traces_of(value[:32], site.directory))


def test_a_job_that_slurm_ends_carries_on_from_its_checkpoint(site, gateway, slurm, tmp_path):
    gateway()
    job = when_ready(site, COUNTS, checkpoint=["state"], outputs=["out"])
    slurm("scancel", f"--name=gpubroker-{job}")
    assert site.client.wait(job, 60).state == "succeeded"
    assert int(site.client.fetch(job, tmp_path)[0].read_text()) >= 1_000_002


@pytest.mark.parametrize(("grace_s", "kept"), [(30, b"begun\nended\n"), (1, b"whole\n")])
def test_a_cancelled_job_has_its_grace_and_no_more(site, gateway, tmp_path, grace_s, kept):
    gateway()
    save = "echo begun >c; sleep 4; echo ended >>c; exit"
    script = f"echo whole >c; trap '{save}' TERM; echo ready; sleep 300 & wait"
    job = when_ready(site, script, checkpoint=["c"], checkpoint_every_s=1, grace_s=grace_s)
    eventually(lambda: latest(site, job, tmp_path))
    site.client.cancel(job)
    eventually(lambda: site.attempts(job) == ["stopped"])
    assert latest(site, job, tmp_path) == {"c": kept}


def test_slurms_own_node_list_is_read(site, gateway, slurm):
    listing = slurm("scontrol", "show", "nodes", "--json") or slurm("sinfo", "--json")
    if not listing.startswith("{"):
        pytest.skip("this Slurm was built without JSON")
    site.live.cli("import", "--site", site.name, "--partition=gpu", input=listing)
    assert len(site.nodes()[0]["gpus"]) == 4


def test_slurms_refusal_is_passed_on(site, gateway):
    gateway("--partition=absent")
    assert "invalid partition" in site.run("true", max_attempts=1)[0].outcome
