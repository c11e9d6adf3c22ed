import os
import signal
import stat
from pathlib import Path

import pytest

from tests.support.hardware import T4
from tests.support.stack import Up, descendants, eventually, gpubroker, still_running


@pytest.mark.slow
def test_data_and_token_outlast_a_stop_and_a_kill_that_leave_nothing_running(tmp_path):
    with Up(tmp_path) as first:
        first.site(nodes={"a": [T4]})
        job = first.submit(gpu={})
        assigned, children = first.assignment(job), descendants(first.process.pid)
    assert first.process.returncode == 0
    assert len(children) >= 5
    assert still_running(children) == set()

    with Up(tmp_path) as second:
        assert (second.token, second.job(job)["assignment"]) == (first.token, assigned)
        children = descendants(second.process.pid)
        second.process.kill()
        eventually(lambda: not still_running(children))

    with Up(tmp_path) as third:
        assert third.job(job)["assignment"] == assigned


def test_it_uses_the_servers_that_it_is_given(api, tmp_path):
    servers = {name: os.environ[name] for name in ("DATABASE_URL", "REDIS_URL")}
    api.site()
    with Up(tmp_path, **servers) as up:
        assert [site["name"] for site in up.listed("sites")] == ["uni"]
        assert not (tmp_path / "postgres").exists()


def test_a_child_that_dies_is_started_again(live):
    for part in ("server worker", "redis-server"):
        [pid] = [pid for pid, command in descendants(live.process.pid).items() if part in command]
        os.kill(pid, signal.SIGKILL)
    live.site("revived", {"a": [T4]})
    assert live.assignment(live.submit(gpu={}))


def test_secrets_and_sockets_are_closed_to_others(live):
    socket = live.cli(
        "manage",
        f"--data-dir={live.data_dir}",
        "shell",
        "-v0",
        "-c",
        "import os; print(os.environ['REDIS_URL'])",
    )
    sockets = Path(socket.stdout.strip().removeprefix("unix://")).parents[1]
    secrets = [
        "admin.token",
        "admin.password",
        "secret.key",
        "postgres.password",
        "environment.json",
        "postgres",
    ]
    for path in [*(live.data_dir / name for name in secrets), *sockets.iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    assert live.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize("shared", ["port", "directory"])
def test_a_second_stack_says_what_is_taken(live, tmp_path, shared):
    port, directory = (
        (live.url.rpartition(":")[2], tmp_path) if shared == "port" else (0, live.data_dir)
    )
    refusal = gpubroker("up", f"--data-dir={directory}", f"--port={port}", status=1).stderr
    assert ("already in use" if shared == "port" else "another gpubroker") in refusal


def test_the_demo_shows_where_jobs_went_and_why_others_wait():
    printed = gpubroker("demo").stdout
    assert "simulated" in printed
    assert "sim-institute/dgx-1" in printed
    assert "2 have too little VRAM" in printed
    assert printed.count("succeeded") == 9
