"""What the last release stored, and what it left running, come through an upgrade whole."""

import io
import signal
import subprocess
import sys
import tarfile

import pytest

from tests.running.conftest import Site
from tests.support.files import archive, unzipped
from tests.support.samples import ROOT
from tests.support.stack import Up, clean_environment, eventually, gpubroker

RELEASE = "ab3c1d6"  # 0.1.0


@pytest.fixture
def installed(tmp_path):
    """Where the code is imported from. It holds the release until it is pointed elsewhere."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "release", filter="data")
    (tmp_path / "installed").symlink_to(tmp_path / "release")
    return tmp_path / "installed"


def keeps(new, old):
    """Whether all of the old answer is in the new one, which may have more fields."""
    if isinstance(old, dict):
        return all(key in new and keeps(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(keeps, new, old, strict=True))
    if isinstance(old, bytes) and old.startswith(b"PK"):
        return unzipped(new) == unzipped(old) != {}
    return new == old


@pytest.mark.slow
def test_an_upgrade_as_the_manual_describes_it(installed, tmp_path, node_directory):
    release, backup = {"PYTHONPATH": f"{installed}"}, tmp_path / "backup"
    directory, processes = node_directory
    with Up(tmp_path / "data", **release) as old:
        assert "session" not in old.http.get("/api/schema/").text  # it really is the release
        node, port = Site(old, directory, processes), old.url.rpartition(":")[2]
        agent = node.agent("--node=wrk", **release)
        old.post("users", {"username": "ada", "projects": ["default"]})
        ada = old.post("tokens", {"user": "ada"})["token"]
        upload = old.post("uploads", archive("input", b"uploaded\n"))["id"]
        files = {"upload": upload, "outputs": ["out"], "gpu": {}, "env": {"A": "b"}}

        def until(name):
            wait = f"until [ -e {node.shared}/{name} ]; do sleep 0.1; done"
            return f"echo $GPUBROKER_JOB_ID >>{node.shared}/ran; {wait}; cat input | tee out"

        finished = [
            node.run("cat input | tee out", **files)[0].id,
            node.run("echo no; exit 3", gpu={"fraction": 0.5}, retry_on_failure=True)[0].id,
            node.run("true", workdir="/absent", max_attempts=1)[0].id,
            node.client.cancel(node.running()).id,
        ]
        eventually(lambda: node.attempts(finished[-1]) == ["stopped"])
        early, late = (node.running(until(name), **files) for name in ("early", "late"))
        eventually(lambda: old.state(early) == old.state(late) == "running")
        old.site("batch", placement="site", state="draining")
        waiting = node.submit(
            until("late"), exclude_sites=["batch"], **files | {"gpu": {"count": 3}}
        )
        old.patch("sites/batch", state="online")
        in_batch = old.assignment(old.submit(sites=["batch"], gpu={}))
        old.tell(in_batch, "queued")

        jobs = [*finished, early, late, waiting]
        now = old.job(late)["attempts"][0]["started_at"].replace("+00:00", "Z")
        paths = [
            *(f"jobs/{job}{part}" for job in jobs for part in ("", "/log")),
            *("jobs", "jobs/counts", "tokens", "users", "projects", f"jobs/{finished[0]}/outputs"),
            f"usage?since=2020-01-01&until={now}",
            "gpu-summary?site=batch",
        ]
        before = {path: old.get(path) for path in paths}
        assert before[paths[-2]]["results"][0]["attempts"] >= 5
        gpubroker("backup", backup, "--data-dir", old.data_dir, env=release)

    with Up(tmp_path / "restored", flags=[f"--restore={backup}"]) as restored:
        changed = [path for path in paths if not keeps(restored.get(path), before[path])]
        assert changed == ["tokens"]  # the new data directory has an admin.token of its own
        assert restored.get("me", Authorization=f"Bearer {ada}")["name"] == "ada"
        assert restored.submit() > 10**9

    installed.unlink()
    installed.symlink_to(ROOT)
    with Up(tmp_path / "data", port) as new:
        node.live = new
        assert [path for path in paths if not keeps(new.get(path), before[path])] == []
        assert new.get("me", Authorization=f"Bearer {ada}")["name"] == "ada"
        new.patch("sites/batch", name="renamed")
        [why] = [each for each in new.explain(waiting)["sites"] if each["site"] == "renamed"]
        assert why["reasons"][0]["code"] == "site_excluded"
        new.tell(in_batch | {"site": "renamed"}, "succeeded")

        # The old agent goes on until it is reloaded, though its files have been replaced.
        between = node.run("cat input >out", **files)[0]
        assert between.id == max(jobs) + 2
        (node.shared / "early").touch()
        node.client.wait(early, 60)
        too_new = node.run("true", checkpoint=["state"], max_attempts=1)[0]
        assert "too old for inputs, checkpoints and secrets" in too_new.outcome
        assert not node.nodes()[0]["enrolled"]
        agent.send_signal(signal.SIGHUP)
        eventually(lambda: node.nodes()[0]["enrolled"])
        (node.shared / "late").touch()

        for job in (between.id, early, late, waiting):
            node.client.wait(job, 60)
            assert node.attempts(job) == ["succeeded"]
            assert node.client.fetch(job, tmp_path / f"{job}")[0].read_text() == "uploaded\n"
        assert node.log(late) == "begun\nuploaded\n"
        assert (node.shared / "ran").read_text().split() == [f"{j}" for j in (early, late, waiting)]
        assert [row["idle"] for row in new.listed("gpu-summary")] == [4]

        stored = [(each.kind, each.job) for each in node.client.files()]
        assert stored[-2:] == [("outputs", finished[0]), ("upload", None)]

        old_client = (
            "import gpubroker; client = gpubroker.Client()\n"
            "job = client.submit(['cp', 'Makefile', 'out'], upload=client.upload('Makefile'), outputs=['out'])\n"
            f"print(client.wait(job.id).assignment.node, client.fetch(job.id, '{tmp_path}')[0].name)"
        )
        env = clean_environment(**new.env)
        done = subprocess.run(
            [sys.executable, "-c", old_client],
            cwd=tmp_path / "release",
            env=env,
            capture_output=True,
        )
        assert done.stdout == b"wrk out\n", done.stderr
        assert (tmp_path / "out").read_text() == (tmp_path / "release/Makefile").read_text()
        agent.terminate()
        agent.wait(60)
