import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.hardware import T4
from tests.support.stack import Up

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_mismatch(tmp_path):
    with Up(tmp_path / "data") as up:
        up.site(nodes={"a": [T4]})
        up.assignment(up.submit(gpu={}))
        # A second administrator, with names and ids that the run is unlikely to hit on and revoke.
        up.post("users", {"username": "the-fuzzer-itself", "is_admin": True})
        token = [up.post("tokens", {"user": "the-fuzzer-itself"}) for _ in range(37)][-1]["token"]
        (tmp_path / "schemathesis.toml").write_text(CONFIG)
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{up.url}/api/schema/?format=json",
        ]
        command += [
            f"--header=Authorization: Bearer {token}",
            f"--checks={CHECKS}",
            "--phases=fuzzing",
        ]
        command += [
            "--max-examples=12",
            "--seed=1",
            "--suppress-health-check=all",
            "--generation-database=none",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
        assert done.returncode == 0, done.stdout[-6000:]
        assert up.http.get("/api/v1/me", headers={"Authorization": f"Bearer {token}"}).is_success


# Real names, so that requests get past the look-up.
CONFIG = """
[[operations]]
include-path-regex = "^/api/v1/sites/.name."
exclude-method = "DELETE"
parameters = { "path.name" = "uni" }

[[operations]]
include-path-regex = "/nodes"
exclude-method = "DELETE"
parameters = { "path.site" = "uni", "path.name" = "a" }

[[operations]]
include-path-regex = "/(jobs|attempts)/.id."
parameters = { "path.site" = "uni", "path.id" = 1 }
"""
