"""With stand-ins that print how they were called."""

import os

import pytest

from gpubroker.errors import InvalidInput
from gpubroker.executor.accounts import Accounts


def with_runtime(site, runtime):
    for name in ("apptainer", "podman", "docker"):
        shows = 'printf "%s\\n" "$@"; env; for a; do case $a in --env-file=*) cat "${a#*=}";; esac; done'
        site.tool(name, shows if name == runtime else "exit 1")
    site.agent(*["--run-as=default=daemon"] * (os.geteuid() == 0), containers=True)


def test_an_image_waits_for_a_node_with_a_runtime(site):
    with_runtime(site, "docker")
    assert site.nodes()[0]["runtimes"] == ["docker"]
    assert site.live.codes(site.name, image="/shared/my.sif") == ["container_runtime"]


def test_apptainer(site):
    with_runtime(site, "apptainer")
    lines = site.run("a b", image="nvcr.io/nvidia/pytorch:24.01", gpu={}, env={"LD_PRELOAD": "x"})[
        1
    ].splitlines()
    assert lines[:4] == ["exec", "--cleanenv", "--no-eval", "--nv"]
    assert lines[10:14] == ["docker://nvcr.io/nvidia/pytorch:24.01", "sh", "-c", "a b"]
    assert {"APPTAINERENV_CUDA_VISIBLE_DEVICES=GPU-sim-n-0", "APPTAINERENV_LD_PRELOAD=x"} <= {
        *lines
    }


@pytest.mark.parametrize(
    ("runtime", "gpu"),
    [("docker", '--gpus="device=GPU-sim-n-0"'), ("podman", "--device=nvidia.com/gpu=GPU-sim-n-0")],
)
def test_an_engine_gets_the_jobs_variables_only_in_a_file(site, runtime, gpu):
    with_runtime(site, runtime)
    lines = site.run("true", image="busybox", gpu={}, env={"DOCKER_CONFIG": "mine"})[1].splitlines()
    assert {gpu, "--cap-drop=ALL"} <= {*lines}
    assert lines.count("DOCKER_CONFIG=mine") == 1
    assert "--user=0:0" not in lines


@pytest.mark.parametrize("image", ["--privileged", "dir:/etc", "a b", ""])
def test_an_image_that_could_pass_for_something_else_is_refused(api, image):
    assert api.refusal("jobs", {"command": ["true"], "image": image})["field"] == "image"


def test_an_ordinary_user_must_say_that_jobs_are_trusted(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    with pytest.raises(InvalidInput, match="--trust-jobs"):
        Accounts([], 5000, trust_jobs=False)
    assert not Accounts([], 5000, trust_jobs=True).are_separate
