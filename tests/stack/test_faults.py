import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from broker.stack.local import environment_of
from tests.chaos import JOB, run_chaos
from tests.support.hardware import T4
from tests.support.stack import descendants, eventually


@pytest.mark.skipif(not shutil.which("flock"), reason="its jobs need flock")
@pytest.mark.slow
def test_a_short_run_of_chaos_passes_an_audit_that_can_fail(monkeypatch):
    for name in ("DATABASE_URL", "REDIS_URL", "GPUBROKER_SECRET_KEY"):
        monkeypatch.delenv(name)
    with ExitStack() as undo:
        run = run_chaos(undo, jobs=400, seed=3, lease_s=5, most_faults=8, within_s=150)
        assert (len(run.accepted), run.findings()) == (400, [])

        with psycopg.connect(run.database_url) as database:
            database.execute(
                "UPDATE jobs_attempt SET ended_at = NULL WHERE id = (SELECT max(id) FROM jobs_attempt)"
            )
        run.accepted.append(10**9)
        env = {
            "PATH": os.environ["PATH"],
            "GPUBROKER_JOB_ID": "0",
            "CUDA_VISIBLE_DEVICES": "one-gpu",
        }
        twice = [
            subprocess.Popen(["sh", "-c", JOB, "job", run.ledger, "-x", "2"], env=env)
            for _ in range(2)
        ]
        assert [each.wait() for each in twice] == [0, 0]
        planted = "\n".join(run.findings())
    for finding in ("accepted jobs were lost", "still booked", "ran twice", "was overbooked"):
        assert finding in planted


@contextmanager
def down(live, part, how):
    """The supervisor is frozen meanwhile, so that it restarts nothing."""
    [pid] = [pid for pid, command in descendants(live.process.pid).items() if part in command]
    live.process.send_signal(signal.SIGSTOP)
    try:
        os.kill(pid, how)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
        live.process.send_signal(signal.SIGCONT)
    eventually(lambda: live.http.get("/healthz").is_success)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_with_redis_down_submissions_and_syncs_succeed(live, how):
    site = f"no-redis-{how}"
    live.site(site, {"a": [T4]})
    with down(live, "redis-server", how):
        job = live.submit(gpu={})
        assert live.sync("a", site=site)["node_known"]
        assert live.http.get("/livez").is_success
    assert live.assignment(job)


def test_with_postgresql_down_the_answer_is_503_and_it_recovers_unaided(live):
    live.site("no-database", {"a": [T4]})
    with down(live, "bin/postgres", signal.SIGQUIT):
        eventually(lambda: live.http.get("/livez").status_code == 503)
        assert live.post("jobs", {"command": ["true"]}, 503)["error"]["code"] == "unavailable"
    jobs = [live.submit(gpu={}) for _ in range(40)]
    assert live.assignment(jobs[0])


def test_connections_that_ended_while_idle_fail_no_request(live):
    def submit_at_once():
        with ThreadPoolExecutor(16) as pool:
            return set(pool.map(lambda _: live.submit(), range(200)))

    submit_at_once()
    time.sleep(0.2)  # idle, and so no longer trusted
    with psycopg.connect(environment_of(live.data_dir)["DATABASE_URL"]) as database:
        database.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = 'gpubroker' AND pid <> pg_backend_pid()"
        )
    assert len(submit_at_once()) == 200
