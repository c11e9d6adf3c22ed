"""A checkpoint is saved when an attempt ends, and is there when the next begins."""

import re
import signal
from pathlib import Path

import pytest

from gpubroker import BrokerError
from tests.running.conftest import Site, as_root
from tests.support.files import read_tree
from tests.support.stack import eventually

# It counts to 1,000,000 the second time, and prints where each attempt began.
COUNTS = """
n=$(cat state/n 2>/dev/null || echo 0); echo "from $n"
[ $n -gt 0 ] && { echo $((n + 1000000)) >out; exit; }
trap 'mkdir state; echo $n >state/n; echo "saved $n"; exit 1' TERM
while :; do n=$((n + 1)); [ $n = 2 ] && echo ready; sleep 0.05; done
"""


def when_ready(site, script, **job):
    job_id = site.submit(script, **job)
    eventually(lambda: "ready" in site.log(job_id))
    return job_id


def latest(site, job_id, directory):
    try:
        site.client.fetch(job_id, directory, checkpoint=True, overwrite=True)
    except BrokerError as error:
        if error.status != 409:
            raise
    return read_tree(directory)


def test_a_job_moves_to_another_site_and_finishes_from_where_it_stopped(
    site, node_directory, tmp_path
):
    first = site.agent()
    job = when_ready(site, COUNTS, checkpoint=["state"], outputs=["out"], gpu={})
    (elsewhere := site.directory / "elsewhere").mkdir(0o755)
    other = Site(site.live, elsewhere, node_directory[1])
    other.agent()
    first.terminate()
    ended = site.client.wait(job, 60)
    assert [each.site for each in ended.attempts] == [site.name, other.name]
    saved = int(site.log(job).split("saved ")[1].split()[0])
    assert (saved >= 2, f"from {saved}\n" in site.log(job)) == (True, True)
    assert site.client.fetch(job, tmp_path)[0].read_text() == f"{saved + 1_000_000}\n"
    other.client.close()


def test_a_save_that_takes_15_seconds_is_given_them(site, tmp_path):
    site.agent()
    script = (
        "trap 'echo begun >c; sleep 15; echo ended >>c; exit' TERM; echo ready; sleep 300 & wait"
    )
    job = when_ready(site, script, checkpoint=["c"], outputs=["c"])
    site.client.cancel(job)
    assert site.client.fetch(job, tmp_path)[0].read_text() == "begun\nended\n"
    assert latest(site, job, tmp_path) == {"c": b"begun\nended\n"}


@pytest.mark.parametrize(("grace_s", "max_grace_s"), [(1, 600), (300, 1)])
def test_a_save_that_is_cut_off_never_replaces_a_whole_one(site, tmp_path, grace_s, max_grace_s):
    site.live.patch(f"sites/{site.name}", max_grace_s=max_grace_s)
    site.agent()
    script = "echo whole >c; trap 'echo half >c; sleep 300' TERM; echo ready; sleep 300 & wait"
    job = when_ready(site, script, checkpoint=["c"], checkpoint_every_s=1, grace_s=grace_s)
    assert eventually(lambda: latest(site, job, tmp_path)) == {"c": b"whole\n"}
    site.client.cancel(job)
    eventually(lambda: site.attempts(job) == ["stopped"])
    assert latest(site, job, tmp_path) == {"c": b"whole\n"}
    command = re.search(r"`gpubroker (.*)`", site.log(job))[1].split()
    site.live.cli(*command, "--to", tmp_path / "apart")
    assert read_tree(tmp_path / "apart") == {"c": b"half\n"}


@pytest.mark.parametrize("handler", ["", "trap exit TERM;"])
def test_nor_does_one_that_term_interrupts(site, tmp_path, handler):
    site.agent()
    script = (
        f"{handler} echo whole >c; echo ready; until [ -e {site.shared}/go ]; do sleep 0.1; done; "
        "{ printf half; sleep 0.1; echo writing >&2; sleep 300 & wait; } >c"
    )
    job = when_ready(site, script, checkpoint=["c"], checkpoint_every_s=1)
    eventually(lambda: latest(site, job, tmp_path))
    (site.shared / "go").touch()
    if handler:
        eventually(lambda: "c is being written" in site.client.job(job).attempts[0].note)
        assert "being written" in site.live.cli("show", job).stdout
    eventually(lambda: "writing" in site.log(job))
    site.client.cancel(job)
    assert latest(site, job, tmp_path) == {"c": b"whole\n"}
    assert [each.kind for each in site.client.files(job=job)] == ["cut_off", "checkpoint"]


def test_nor_does_a_model_file_that_the_job_gave_up_on(site):
    site.agent()
    script = (
        f"echo x >>{site.shared}/tries; case $(wc -l <{site.shared}/tries) in "
        "1) echo whole >c.pt; exit 1;; 2) printf 'PK\\3\\4half' >c.pt; kill -9 $$;; 3) cat c.pt;; esac"
    )
    assert site.run(script, checkpoint=["c.pt"], retry_on_failure=True)[1].endswith("whole\n")


def test_a_log_that_is_always_open_and_growing_is_no_obstacle(site, tmp_path):
    site.agent()
    script = (
        "mkdir c; echo 1 >c/model; echo ready; while :; do echo x; sleep 0.01; done >c/train.log"
    )
    job = when_ready(site, script, checkpoint=["c"], checkpoint_every_s=1)
    saved = eventually(lambda: latest(site, job, tmp_path))
    site.client.cancel(job)
    last = latest(site, job, tmp_path)
    assert last["c/model"] == saved["c/model"] == b"1\n"
    assert len(last["c/train.log"]) > len(saved["c/train.log"]) > 0


@as_root
def test_a_file_that_the_job_cannot_read_is_held_and_costs_no_other(site, tmp_path):
    site.agent()
    job, _ = site.run("echo a >a; echo b >b; chmod 0 b", checkpoint=["*"])
    assert latest(site, job.id, tmp_path) == {"a": b"a\n"}
    Path(job.held_results.directory, "b").chmod(0o600)
    eventually(lambda: not site.client.job(job.id).holding)
    assert latest(site, job.id, tmp_path) == {"a": b"a\n", "b": b"b\n"}


def test_times_and_links_to_directories_are_put_back(site):
    site.agent()
    script = (
        "[ -e c ] && { ls -t c | grep step | xargs; readlink c/last; cat c/last/w; ls c; exit; }; "
        "mkdir -p c/9 c/10; echo ten >c/10/w; ln -s 10 c/last; ln -s /etc c/out; "
        "touch -d '2020-01-01' c/step10; touch -d '2021-01-01' c/step11; touch -d 2019-01-01 c/step9; exit 1"
    )
    log = site.run(script, checkpoint=["c"], retry_on_failure=True)[1]
    assert log.endswith("step11 step10 step9\n10\nten\n10\nlast\nstep10\nstep11\nstep9\n")


def test_it_is_saved_while_the_job_runs_but_not_while_it_is_being_written(site, tmp_path):
    site.agent()
    script = (
        f"echo 1 >c; echo ready; until [ -e {site.shared}/go ]; do sleep 0.1; done; "
        "{ printf half; sleep 4; echo ' of 2'; } >c; sleep 300"
    )
    job, seen = when_ready(site, script, checkpoint=["c"], checkpoint_every_s=1), set()
    eventually(lambda: latest(site, job, tmp_path))
    (site.shared / "go").touch()
    eventually(lambda: seen.add(latest(site, job, tmp_path)["c"]) or b"half of 2\n" in seen)
    assert seen == {b"1\n", b"half of 2\n"}
    done = site.live.cli("fetch", job, "--checkpoint", "--to", tmp_path / "by command")
    assert (done.stdout, site.live.state(job)) == (f"{tmp_path}/by command/c\n", "running")


def test_a_node_that_dies_costs_only_what_came_after_the_last_save(site, tmp_path):
    site.live.patch(f"sites/{site.name}", lease_s=5)
    agent = site.agent("--node=first")
    script = "cat c && exit; echo kept >c; echo ready; exec sleep 300"
    job = when_ready(site, script, checkpoint=["c"], checkpoint_every_s=1)
    eventually(lambda: latest(site, job, tmp_path))
    agent.send_signal(signal.SIGKILL)
    site.agent("--node=second")
    assert site.client.wait(job, 90).assignment.node == "second"
    assert site.log(job).endswith("kept\n")


def test_a_checkpoint_replaces_the_input_that_it_began_as(site, tmp_path):
    (tmp_path / "c").write_text("0")
    site.agent()
    job, log = site.run(
        "n=$(cat c); echo $((n + 1)) | tee c; [ $n = 2 ]",
        upload=site.client.upload(tmp_path),
        checkpoint=["c"],
        retry_on_failure=True,
    )
    assert (job.state, [line for line in log.split() if line.isdecimal()][-1]) == ("succeeded", "3")


def test_in_a_shared_workdir_a_cut_off_save_is_undone(site, tmp_path):
    site.agent()
    script = "echo whole >c; trap 'echo half >c; sleep 300' TERM; echo ready; sleep 300 & wait"
    job = when_ready(
        site, script, workdir=f"{site.shared}", checkpoint=["c"], checkpoint_every_s=1, grace_s=1
    )
    eventually(lambda: latest(site, job, tmp_path))
    site.client.cancel(job)
    eventually(lambda: site.attempts(job) == ["stopped"])
    assert (site.shared / "c").read_text() == "whole\n"
    assert (site.shared / "c.set-aside").read_text() == "half\n"
    assert "is back in the workdir" in site.log(job)
    site.client.fetch_files(next(site.client.files(job=job, kind="cut_off")).id, tmp_path / "apart")
    assert read_tree(tmp_path / "apart") == {"c": b"half\n"}
