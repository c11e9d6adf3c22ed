"""`pip install ./client` in an empty environment."""

import subprocess
import sys
import tomllib

from tests.running.conftest import Site
from tests.support.samples import ROOT
from tests.support.stack import clean_environment


def test_the_two_distributions_agree():
    whole, client = (
        tomllib.loads((ROOT / path).read_text())["project"]
        for path in ("pyproject.toml", "client/pyproject.toml")
    )
    assert set(client["dependencies"]) <= set(whole["dependencies"])
    assert all(client[key] == whole[key] for key in ("version", "requires-python", "scripts"))


def test_it_runs_jobs_with_nothing_of_the_server(live, node_directory, tmp_path, monkeypatch):
    def run(program, *arguments, status=0):
        command, env = [tmp_path / "venv/bin" / program, *arguments], clean_environment(**live.env)
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    run("pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", ROOT / "client")
    found = run("pip", "list", "--format=freeze").lower()
    assert "gpubroker-client==" in found
    assert [name for name in ("django", "celery", "numpy", "psycopg") if name in found] == []
    listing = "from importlib.metadata import files; print(*{f.parts[0] for f in files('gpubroker-client')})"
    tops = run("python", "-c", listing).split()
    assert [name for name in tops if name.isidentifier()] == ["gpubroker"]
    run("python", "-c", "import gpubroker.executor.drivers.slurm")
    assert "needs the server" in run("gpubroker", "up", status=1)

    monkeypatch.setattr("tests.running.conftest.GPUBROKER", [tmp_path / "venv/bin/gpubroker"])
    Site(live, *node_directory).agent()
    (tmp_path / "input").write_text("light")
    job = ["--wait", "--vram=80GB", "--upload=input", "--", "cat", "input"]
    assert "light" in run("gpubroker", "submit", *job)
