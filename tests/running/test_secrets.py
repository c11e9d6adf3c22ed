"""A secret reaches the job, and nothing else on its node."""

import signal
import subprocess
from uuid import uuid4

import pytest

from tests.running.conftest import as_root
from tests.running.test_containers import with_runtime
from tests.support.secrets import traces_of
from tests.support.stack import eventually, gpubroker


@pytest.fixture
def value(site):
    value = f"hf_{uuid4().hex} $(id) 'q'"
    site.live.cli("secret", "set", "HF_TOKEN", input=f"{value}\n")
    return value


def test_the_job_gets_it_and_it_is_nowhere_else(site, value):
    agent = site.agent(stderr=subprocess.PIPE)
    job = site.running(
        f'printf %s "$HF_TOKEN" | rev; echo; until [ -e {site.shared}/go ]; do sleep 0.1; done',
        secrets=["HF_TOKEN"],
    )
    eventually(lambda: value[::-1] in site.log(job))
    assert traces_of(value[:20], site.directory, site.live.data_dir / "logs") == []
    (site.shared / "go").touch()
    site.client.wait(job, 60)
    assert "HF_TOKEN" not in site.run("env")[1]
    agent.terminate()
    assert value[:20].encode() not in agent.communicate(timeout=60)[1]
    assert "HF_TOKEN" in site.live.cli("secret", "list").stdout.split()


def test_it_is_masked_in_the_log_even_across_a_pause_and_a_restart(site, value):
    agent = site.agent()
    script = (
        'echo "a $HF_TOKEN b"; printf %.12s "$HF_TOKEN"; '
        f"until [ -e {site.shared}/go ]; do sleep 0.1; done; "
        'echo "$HF_TOKEN" | cut -c13-'
    )
    job, stars = site.running(script, secrets=["HF_TOKEN"]), "*" * len(value)
    eventually(lambda: " b\n" in site.log(job))
    site.client.set_secret("HF_TOKEN", "changed meanwhile")
    agent.send_signal(signal.SIGKILL)
    agent.wait()
    site.agent()
    (site.shared / "go").touch()
    site.client.wait(job, 60)
    assert site.log(job) == f"begun\na {stars} b\n{stars}\n"
    eventually(lambda: not traces_of(value[:20], site.directory))


@as_root
def test_it_is_masked_in_what_is_said_of_the_jobs_files(site, value):
    site.agent()
    job, _ = site.run('touch "$HF_TOKEN"; chmod 0 *', secrets=["HF_TOKEN"], outputs=["*"])
    assert job.held_results.reason.startswith("*" * len(value))


@pytest.mark.parametrize("runtime", ["docker", "podman", "apptainer"])
def test_a_container_gets_it_by_neither_a_file_nor_an_argument(site, value, runtime):
    with_runtime(site, runtime)
    shows = (
        f'echo "$*" >{site.shared}/arguments.$1; [ "$1" != rm ] && {{ env; cat; }} | grep HF_ | rev'
    )
    site.tool(runtime, shows)
    _, log = site.run("true", image="busybox", secrets=["HF_TOKEN"])
    assert f"HF_TOKEN={value}"[::-1] in log
    assert list(site.shared.glob("arguments.*"))
    assert traces_of(value[:20], site.directory) == []


def test_a_value_is_never_taken_from_the_command_line(site):
    for arguments in (["HF_TOKEN", "x"], ["HF_TOKEN=x"]):
        assert "only the name" in site.live.cli("secret", "set", *arguments, status=2).stderr


@pytest.mark.parametrize("role", ["agent", "gateway"])
def test_plain_http_to_another_host_is_refused_unless_a_flag_allows_it(site, role):
    """The name is never looked up: with the flag, our own web server stands in as the proxy."""
    env = {"GPUBROKER_URL": "http://broker.invalid", "GPUBROKER_TOKEN": "x"}
    env |= {"http_proxy": site.live.url, "no_proxy": "", "NO_PROXY": ""}
    options = [role, f"--site={site.name}", f"--state-dir={site.directory}", "--trust-jobs"]
    assert "--allow-http" in gpubroker(*options, env=env, status=2).stderr
    if role == "agent":
        allowed = gpubroker(*options, "--no-containers", "--allow-http", env=env, status=3)
        assert "the token is unknown" in allowed.stderr
