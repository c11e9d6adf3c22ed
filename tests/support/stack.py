"""Runs `gpubroker up` and other commands as real processes."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

from tests.support.api import Calls

GPUBROKER = [sys.executable, "-P", "-m", "gpubroker"]
_OF_THE_TESTS = (
    "DATABASE_URL",
    "REDIS_URL",
    "GPUBROKER_SECRET_KEY",
    "GPUBROKER_FILE_STORE",
    "DJANGO_SETTINGS_MODULE",
)


def clean_environment(**more):
    return {name: value for name, value in os.environ.items() if name not in _OF_THE_TESTS} | more


def gpubroker(*arguments, env=None, status=0, **options):
    done = subprocess.run(
        [*GPUBROKER, *map(str, arguments)],
        env=clean_environment(**env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options if "input" in options else {"stdin": subprocess.DEVNULL, **options},
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def eventually(condition, within_s=30):
    """The limit only ends a test that has failed. It measures nothing."""
    deadline = time.monotonic() + within_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


def _processes():
    found = (each.info for each in psutil.process_iter(["pid", "ppid", "status", "cmdline"]))
    return {
        each["pid"]: (each["ppid"], " ".join(each["cmdline"] or ()))
        for each in found
        if each["status"] != psutil.STATUS_ZOMBIE
    }


def descendants(pid):
    """The command of each, by its id."""
    processes, found, parents = _processes(), {}, {pid}
    while children := {
        p: command for p, (parent, command) in processes.items() if parent in parents
    }:
        found |= children
        parents = children.keys()
    return found


def still_running(pids):
    return _processes().keys() & set(pids)


class Up(Calls):
    def __init__(self, data_dir, port=0, flags=(), **env):
        self.data_dir, self._env = Path(data_dir), env
        self._flags = [f"--data-dir={data_dir}", f"--port={port}", *flags]

    def __enter__(self):
        self.process = subprocess.Popen(
            [*GPUBROKER, "up", *self._flags],
            env=clean_environment(**self._env),
            stdout=subprocess.PIPE,
            text=True,
        )
        self.url = re.search(r"http://\S+\d", self.process.stdout.readline())[0]
        self.token = (self.data_dir / "admin.token").read_text().strip()
        self.env = {"GPUBROKER_URL": self.url, "GPUBROKER_TOKEN": self.token}
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.send_signal(signal.SIGTERM)
        self.process.communicate(timeout=60)

    def request(self, method, path, body, headers):
        return self.http.request(method, path, content=body, headers=headers)

    def cli(self, *arguments, **options):
        return gpubroker(*arguments, env=self.env | options.pop("env", {}), **options)

    def clear(self):
        for site in self.listed("sites?state=online&limit=1000"):
            self.patch(f"sites/{site['name']}", state="offline")
        while waiting := self.listed("jobs?state=pending&state=assigned&state=running&limit=1000"):
            self.post("jobs/cancel", {"ids": [job["id"] for job in waiting]})

    def assignment(self, job_id):
        return eventually(lambda: self.job(job_id)["assignment"])
