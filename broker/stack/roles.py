"""The product's own processes. `gpubroker up` and the containers both start them through here."""

import gc
import os
import sys
import warnings
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import django

from broker.stack import DEFAULT_WEB_THREADS


class Role(StrEnum):
    SETUP = "setup"
    WEB = "web"
    WORKER = "worker"
    BEAT = "beat"


def become(role: Role, host: str, port: int, secrets_dir: Path, restored: bool) -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "broker.settings")
    # numpy's arrays here are small, so its helper threads would only idle.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if role == Role.WEB:
        _serve(host, port)
    django.setup()
    if role == Role.SETUP:
        from broker.stack.first_start import set_up

        set_up(secrets_dir, restored=restored)
        return
    from celery.exceptions import SecurityWarning

    from broker.celery import app

    warnings.simplefilter("ignore", SecurityWarning)  # about root, and not JSON
    gc.freeze()  # so that collections do not walk Django again and again

    # One pass runs at a time, and a single process keeps one cache warm.
    worker = [
        "worker",
        "--pool=solo",
        "--without-gossip",
        "--without-mingle",
        "--without-heartbeat",
    ]
    app.start(["--quiet", *(worker if role == Role.WORKER else ["beat"])])


def _serve(host: str, port: int) -> None:
    threads = os.environ.get("GPUBROKER_WEB_THREADS") or DEFAULT_WEB_THREADS
    processes = os.environ.get("GPUBROKER_WEB_PROCESSES") or min(os.cpu_count() or 1, 4)
    options = {
        "interface": "wsgi",
        "http": 1,
        "runtime-mode": "st",
        "host": host,
        "port": port,
        "workers": processes,
        "blocking-threads": threads,
        "blocking-threads-idle-timeout": 600,  # each keeps its connection to PostgreSQL
        "backpressure": 512,
        "backpressure-timeout": 10_000,
        "workers-kill-timeout": 5,
        "log-level": "error",  # it warns of more threads than cores, but ours mostly wait
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    flags += ["--no-ws", "--respawn-failed-workers"]
    command = ["-P", "-m", "granian", *flags, "broker.wsgi:application"]
    if sys.platform == "linux":
        # A woken thread must wait for the interpreter, so letting it pre-empt only wastes a switch.
        with suppress(PermissionError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.execv(sys.executable, [sys.executable, *command])
