"""Outputs come back however a job ends, or wait on its node until they can."""

import os
import signal
import subprocess

import pytest

from gpubroker import BrokerError
from tests.running.conftest import as_root
from tests.support.files import read_tree, write_tree
from tests.support.stack import eventually

SAVES_ON_TERM = "trap 'echo saved >out; exit 1' TERM; echo ready; sleep 300 & wait"


@pytest.fixture
def small_project(site):
    site.live.post("projects", {"name": site.name, "max_storage_mib": 1})
    return site.name


def test_a_large_output_and_a_small_one_both_come_back(site, tmp_path):
    site.agent()
    job, _ = site.run("head -c 100000000 /dev/urandom >model; echo ok >note", outputs=["*"])
    sizes = [each.stat().st_size for each in site.client.fetch(job.id, tmp_path)]
    assert (job.state, sizes) == ("succeeded", [100_000_000, 3])
    eventually(lambda: not list(site.directory.glob("*/jobs/*")))


@pytest.mark.parametrize("end", ["failed", "cancelled", "timed_out", "lost"])
def test_however_the_job_ends(site, tmp_path, end):
    agent = site.agent()
    script = "echo saved >out; echo ready; exit 1" if end == "failed" else SAVES_ON_TERM
    limit = 2 if end == "timed_out" else None
    job = site.submit(script, outputs=["out"], walltime_s=limit, max_attempts=1)
    eventually(lambda: site.log(job))
    if end == "cancelled":
        site.client.cancel(job)
    elif end == "lost":
        agent.terminate()
    assert site.client.wait(job, 60).end_reason == end
    assert site.client.fetch(job, tmp_path)[0].read_text() == "saved\n"
    assert "cut short" not in site.log(job)


def test_an_output_that_may_be_half_written_comes_with_a_warning(site):
    site.agent()
    script = "trap 'echo half >out; sleep 300' TERM; sleep 300 & wait"
    _, log = site.run(script, outputs=["out"], walltime_s=1, grace_s=1)
    assert "'out' may be cut short" in log


def test_past_the_quota_they_stay_through_a_restart_and_follow_when_there_is_room(
    site, small_project, tmp_path
):
    agent = site.agent()
    script = "head -c 2000000 /dev/urandom >big; echo ok >small"
    job, log = site.run(script, outputs=["big", "small"], project=small_project)
    held = job.held_results
    assert (job.state, "storage quota" in held.reason) == ("succeeded", True)
    assert (held.until - job.finished_at).total_seconds() == pytest.approx(7 * 86_400, abs=60)
    assert len(read_tree(held.directory)["big"]) == 2_000_000
    assert "stay on the node" in log
    assert held.directory in "".join(site.live.cli("show", job.id).stdout.replace("│", "").split())
    partly = site.live.cli("fetch", job.id, "--to", tmp_path, status=1)
    assert (partly.stdout, "storage quota" in partly.stderr) == (f"{tmp_path}/small\n", True)
    next_job = site.submit("wc -c <in/big", inputs=[{"path": "in", "job": job.id}])

    agent.send_signal(signal.SIGKILL)
    agent.wait()
    site.agent()
    site.live.patch(f"projects/{small_project}", max_storage_mib=10)
    assert site.client.wait(next_job, 60).state == "succeeded"
    assert (site.log(next_job), site.client.job(job.id).held_results) == ("2000000\n", None)
    eventually(lambda: not os.path.exists(held.directory))  # noqa: PTH110


def test_sending_the_rest_never_costs_what_has_been_sent(site, small_project, tmp_path):
    site.agent()
    script = "echo first >metrics; head -c 1500000 /dev/urandom | tee big >other; echo >>other"
    job, _ = site.run(script, outputs=["*"], project=small_project, workdir=f"{site.shared}")
    write_tree(site.shared, {"metrics": "second", "other": "of the next job"})
    next_job = site.submit("true", inputs=[{"path": "in", "job": job.id}])
    site.live.patch(f"projects/{small_project}", max_storage_mib=10)
    assert site.client.wait(next_job, 60).end_reason == "dependency_failed"
    assert "other has changed since the job ended" in site.client.job(job.id).holding
    site.client.fetch(job.id, tmp_path)
    assert read_tree(tmp_path) == {"metrics": b"first\n", "big": (site.shared / "big").read_bytes()}


def test_what_its_owner_has_deleted_is_not_sent_again(site, small_project, tmp_path):
    site.agent()
    script = "head -c 2000000 /dev/urandom >big; echo ok >small"
    job, _ = site.run(script, outputs=["*"], project=small_project)
    site.client.delete_files(next(site.client.files(job=job.id)).id)
    site.live.patch(f"projects/{small_project}", max_storage_mib=10)
    eventually(lambda: not site.client.job(job.id).holding)
    assert site.client.fetch(job.id, tmp_path) == [tmp_path / "big"]


def test_a_pilot_stays_for_its_results_and_says_when_it_cannot(site, small_project):
    pilot = site.agent("--pilot", "--idle-exit-s=2", CUDA_VISIBLE_DEVICES="")
    job, _ = site.run("head -c 2000000 /dev/urandom >big", outputs=["big"], project=small_project)
    with pytest.raises(subprocess.TimeoutExpired):
        pilot.wait(4)
    pilot.terminate()
    pilot.wait(60)
    assert "were never sent" in site.client.job(job.id).holding
    assert read_tree(job.held_results.directory).keys() == {"big"}


def test_inputs_that_hold_the_same_name_are_remarked_on(site):
    site.agent()
    jobs = [site.submit(f"echo {n} >model", outputs=["model"]) for n in "12"]
    _, log = site.run("cat d/model", inputs=[{"path": "d", "job": job} for job in jobs])
    assert log == "2\n[gpubroker: inputs: two hold 'd/model'; the later one was used]\n"


def test_they_stay_only_for_the_stated_time(site, small_project, tmp_path):
    site.agent("--keep-results=1s")
    job, _ = site.run("head -c 2000000 /dev/urandom >big", outputs=["big"], project=small_project)
    eventually(lambda: not list(site.directory.glob("*/jobs/*")))
    with pytest.raises(BrokerError, match="storage quota"):
        site.client.fetch(job.id, tmp_path)


@as_root
def test_one_bad_file_never_costs_the_others(site, tmp_path):
    site.agent()
    script = "mkdir out; cd out; echo a >a; echo z >z; mkfifo pipe; ln -s absent link; echo x >shut; chmod 0 shut"
    job, log = site.run(script, outputs=["out", "absent"])
    site.client.fetch(job.id, tmp_path)
    assert read_tree(tmp_path) == {"out/a": b"a\n", "out/z": b"z\n"}
    assert all(name in log for name in ("out/pipe", "out/link", "out/shut", "'absent'"))
    assert job.state == "succeeded"
    os.chmod(f"{job.held_results.directory}/out/shut", 0o600)  # noqa: PTH101
    eventually(lambda: not site.client.job(job.id).holding)
    assert site.client.fetch(job.id, tmp_path, only=["out/shut"])[0].read_text() == "x\n"


class TestCommandLine:
    def test_several_uploads_and_another_jobs_outputs(self, site, tmp_path):
        files = {"a/one": "1", "b/two": "2", "b/.gitignore": ".env\nwandb/\njob-*/", "c/one": "3"}
        write_tree(tmp_path, files | dict.fromkeys(["b/.env", "b/wandb/x", "b/job-17/y"], ""))
        site.agent()
        first = site.submit("echo made >out", outputs=["out"])

        def submit(*flags, status=0):
            listing = ["sh", "-c", "find . -type f | LC_ALL=C sort"]
            flags = ["--wait", "--upload=a", "--upload=b", *flags, "--", *listing]
            return site.live.cli("submit", *flags, cwd=tmp_path, status=status)

        done = submit("--input=data=c", f"--input=prep=job:{first}")
        assert done.stdout.split() == ["./.gitignore", "./data/one", "./one", "./prep/out", "./two"]
        assert ".env, job-17/, wandb/. --include-ignored" in " ".join(done.stderr.split())
        assert {"./.env", "./wandb/x"} < set(submit("--include-ignored").stdout.split())
        assert "would both be one" in " ".join(submit("--upload=c", status=2).stderr.split())

    def test_fetching_several_jobs_or_one_file_and_deleting(self, site, tmp_path):
        site.agent()
        jobs = [site.run(f"echo {n} >a; echo b >b", outputs=["a", "b"])[0].id for n in "12"]
        without = site.run("true")[0].id
        done = site.live.cli("fetch", jobs[0], without, jobs[1], "--file=a", cwd=tmp_path, status=2)
        assert "declared no outputs" in done.stderr
        assert read_tree(tmp_path) == {f"job-{jobs[0]}/a": b"1\n", f"job-{jobs[1]}/a": b"2\n"}
        assert "exists" in site.live.cli("fetch", jobs[0], cwd=tmp_path, status=2).stderr
        listing = site.live.cli("files", "list", f"--job={jobs[0]}").stdout.splitlines()
        site.live.cli("files", "delete", listing[-1].split()[0])
        assert "deleted" in site.live.cli("fetch", jobs[0], "--to=x", cwd=tmp_path, status=2).stderr
