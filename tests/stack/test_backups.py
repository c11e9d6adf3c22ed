import httpx
import psycopg
import pytest

from broker.stack.local import environment_of
from tests.support.files import attempt_path, store, store_results, unzipped
from tests.support.hardware import T4
from tests.support.stack import Up, gpubroker


@pytest.mark.slow
def test_a_backup_restores_into_a_broker_that_carries_on(tmp_path):
    old_dir, file = tmp_path / "old", tmp_path / "backup.dump"
    with Up(old_dir) as old:
        old.site(nodes={"a": [T4]})
        old.put("secrets/KEY", {"value": "hunter2-hunter2"})
        upload = store(old, {"in": b"input"})["upload"]
        running = old.submit(gpu={}, outputs=["out"], checkpoint=["c"])
        waiting = old.submit(gpu={}, upload=upload, secrets=["KEY"])
        placed = old.assignment(running)
        old.tell(placed, "running")
        old.post(f"sites/uni/attempts/{placed['attempt']}/log", b"hello")
        store_results(old, placed, {"c": b"saved"}, "checkpoint")
        before = old.job(running)
        with psycopg.connect(environment_of(old_dir)["DATABASE_URL"]) as database:
            database.execute("UPDATE core_change SET xid = xid + 1e9")  # as on a long-lived server
        for _ in range(2):
            gpubroker("backup", file, "--data-dir", old_dir)
        gpubroker("backup", old_dir / "admin.token", "--data-dir", old_dir, status=1)
        assert old.submit(gpu={}) == waiting + 1
        rolled_back = ["server", "setup", "--restored", f"--secrets-dir={old_dir}"]
        gpubroker(*rolled_back, env=environment_of(old_dir))
        assert old.submit(gpu={}) > 10**9
    assert file.stat().st_mode & 0o777 == 0o600
    refused = gpubroker("up", "--port=0", "--data-dir", old_dir, "--restore", file, status=1)
    assert "has data already" in refused.stderr

    with Up(tmp_path / "new", flags=[f"--restore={file}", "--rotate-key"]) as new:
        [key] = (new.data_dir / "encryption.keys").read_text().split()
        assert key not in (tmp_path / "backup.dump.keys").read_text()
        assert unzipped(new.get(f"jobs/{running}/checkpoint")) == {"c": b"saved"}
        assert (new.job(running), new.get(f"jobs/{running}/log")) == (before, b"hello")
        headers = {"Authorization": f"Bearer {old.token}"}
        assert httpx.get(f"{new.url}/api/v1/me", headers=headers, trust_env=False).is_success
        assert new.state(waiting) == "pending"
        new.tell(placed, "succeeded")
        assert new.assignment(waiting)["node"] == "a"
        assert new.submit() > waiting

    with Up(tmp_path / "new") as new:  # which now has only the new key
        asked = {"node": "a", "credential": "c" * 32, "instance": "one", "host": "one"}
        session = {"Executor_Session": new.post("sites/uni/session", asked)["session"]}
        new.post("sites/uni/sync", {"node": "a"}, **session)
        attempt = attempt_path(new.assignment(waiting))
        assert new.get(f"{attempt}/secrets", **session) == {"KEY": "hunter2-hunter2"}
        [start] = new.get(f"{attempt}/inputs", **session)
        assert new.get(f"files/{start['id']}/manifest")["files"] == [{"path": "in", "size": 5}]
