import json
import subprocess

import pytest

from gpubroker.cli.output import print_table
from tests.support.stack import GPUBROKER, clean_environment, gpubroker


def test_from_a_directory_to_output_and_results_with_one_command(site, tmp_path):
    site.agent()
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/config").touch()
    (tmp_path / "data.bin").touch()
    (tmp_path / "train.sh").write_text(
        '#!/bin/sh\nls -A; echo "$1"; mkdir out; echo $CUDA_VISIBLE_DEVICES >out/gpus; exit 7\n'
    )
    (tmp_path / "train.sh").chmod(0o755)
    flags = [
        "--upload=.",
        "--exclude=*.bin",
        "--gpus=2",
        "--vram=80GB",
        "--output=out",
        "--output=absent",
    ]
    done = site.live.cli(
        "submit", "--wait", *flags, "--", "./train.sh", "--a b", cwd=tmp_path, status=7
    )
    assert done.stdout == "train.sh\n--a b\n[gpubroker: outputs: no file matches 'absent']\n"

    [job] = json.loads(site.live.cli("jobs", "--json", "--site", site.name).stdout)
    site.live.cli("fetch", job["id"], cwd=tmp_path)
    assert (tmp_path / f"job-{job['id']}/out/gpus").read_text() == "GPU-sim-n-0,GPU-sim-n-1\n"
    assert "exists" in site.live.cli("fetch", job["id"], cwd=tmp_path, status=2).stderr
    assert "2 x GPU (>=80GB)" in site.live.cli("show", job["id"]).stdout
    assert site.live.cli("logs", "-f", job["id"]).stdout == done.stdout
    assert "H100" in site.live.cli("usage", "--site", site.name).stdout


def test_waiting_says_why_and_ends_with_a_cancellation(site):
    site.agent()
    command = [*GPUBROKER, "submit", "--wait", "--vram=141GB", "true"]
    with subprocess.Popen(
        command, env=clean_environment(**site.live.env), stderr=subprocess.PIPE, text=True
    ) as waiting:
        job_id = waiting.stderr.readline().split()[1]
        assert "too little VRAM" in waiting.stderr.readline()
        assert "wanted >=141GB, found 80GB" in site.live.cli("why", job_id).stdout
        site.live.cli("cancel", job_id)
        assert "cancelled by admin" in waiting.stderr.read()
    assert waiting.returncode == 125


def test_a_dry_run_stores_nothing_and_tells_by_its_exit_code(site):
    site.agent()
    assert (
        "chosen:" in site.live.cli("submit", "--dry-run", "--accelerator=type=h100,count=4").stdout
    )
    site.live.cli("submit", "--dry-run", "--architecture=#&amd", status=5)
    assert "did you mean" in site.live.cli("submit", "--uarch=Hoper", "true", status=2).stderr
    assert site.live.listed("jobs?state=pending") == []


def test_a_file_of_jobs_with_flags_on_top(live):
    jobs = "- &a {command: [sleep, 1], gpu: {cuda: 12.10}, env: {FAST: no}}\n- {<<: *a, name: second}\n"
    ids = live.cli(
        "submit", "-f", "-", "--gpus=2", "--walltime=1h30m", "-e", "A=1=2", input=jobs
    ).stdout.split()
    job = live.job(ids[1])
    assert (job["name"], job["command"], job["walltime_s"]) == ("second", ["sleep", "1"], 5400)
    assert (job["gpu"], job["env"]) == ({"cuda": "12.10", "count": 2}, {"FAST": "no", "A": "1=2"})


def test_an_administrator_sets_up_a_submitter_who_then_logs_in(live, tmp_path):
    live.cli("site", "add", "cli-site", "--max-gpus=8", "--lease=10m")
    live.cli("project", "add", "cli-team", "--quota=H100=2")
    live.cli("user", "add", "cli-ada", "--project=cli-team")
    live.cli("site", "set", "cli-site", "--max-gpus=none")
    site = live.get("sites/cli-site")
    assert (site["gpu_capable"], site["lease_s"], site["max_gpus"]) == (True, 600, None)

    token = live.cli("token", "add", "--user=cli-ada", "--expires-in=1d").stdout
    hers = {"XDG_CONFIG_HOME": f"{tmp_path}"}
    gpubroker("login", live.url, input=token, env=hers)
    assert (
        json.loads(gpubroker("submit", "--json", "true", env=hers).stdout)["project"] == "cli-team"
    )
    gpubroker("site", "add", "mine", env=hers, status=3)
    assert (
        "no token"
        in gpubroker(
            "jobs", env=hers | {"GPUBROKER_URL": "http://elsewhere.invalid"}, status=3
        ).stderr
    )


@pytest.mark.parametrize(
    "command", ["jobs", "gpus", "sites", "usage", "project list", "token list"]
)
def test_a_local_stack_needs_no_set_up_and_every_list_has_json(live, command):
    assert gpubroker(*command.split()).stdout
    assert json.loads(gpubroker(*command.split(), "--json").stdout) is not None


def test_names_are_shown_as_text(live):
    live.submit(name="[red]x[/red] \x9b31m", command=["\x1b]0;title\x07"])
    job_id = live.listed("jobs?limit=1")[0]["id"]
    printed = live.cli("show", job_id).stdout
    assert "[red]x[/red] \\x9b31m" in printed
    assert "\x1b" not in printed


def test_completion():
    env = {
        "_GPUBROKER_COMPLETE": "complete_bash",
        "COMP_WORDS": "gpubroker submit --vr",
        "COMP_CWORD": "2",
    }
    assert gpubroker(env=env).stdout.split() == ["--vram"]


def test_a_tables_row_may_be_short(capsys):
    print_table(["a", "b"], [["1"], ["22", "3"]])
    assert capsys.readouterr().out == "a   b\n1\n22  3\n"
