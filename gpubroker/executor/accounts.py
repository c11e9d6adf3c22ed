"""Which account each project's jobs run under."""

import ctypes
import os
import pwd
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

from gpubroker.errors import CannotStart, InvalidInput, quoted
from gpubroker.executor.privileges import Account
from gpubroker.protocol.sync import JobToRun

_PR_SET_DUMPABLE = 4
_registering = threading.Lock()


class Accounts:
    def __init__(self, run_as: Iterable[str], first_uid: int, *, trust_jobs: bool) -> None:
        self.are_separate = os.geteuid() == 0
        self._first_uid = first_uid
        self._mapped = dict(map(_mapping, run_as))
        if not self.are_separate and self._mapped:
            raise InvalidInput("only root can run jobs under other accounts", "--run-as")
        if not (self.are_separate or trust_jobs):
            raise InvalidInput(
                "jobs would run under your own account, free to read your files and each other's. "
                "Run this as root, which gives each project an account, or pass --trust-jobs"
            )

    def of(self, job: JobToRun) -> Account | None:
        if not self.are_separate:
            return None
        if job.project in self._mapped:
            return self._mapped[job.project]
        # The same on every node, so that a shared filesystem keeps projects apart too.
        name, uid = f"gpubroker-{job.project_id}", self._first_uid + job.project_id
        if (taken_by := name_of(uid)) not in (None, name):
            raise CannotStart(f"uid {uid} belongs to {taken_by}; choose another --first-uid")
        return Account(name, uid, uid, [])


def name_of(uid: int) -> str | None:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return None


def register(account: Account) -> None:
    """Apptainer refuses a uid that has no name. Nothing else needs one."""
    with _registering:
        if name_of(account.uid):
            return
        options = [f"--uid={account.uid}", "--no-create-home", "--no-log-init", "--no-user-group"]
        command = [
            "/usr/sbin/useradd",
            "--system",
            *options,
            "--shell=/usr/sbin/nologin",
            account.name,
        ]
        subprocess.run(
            ["/usr/sbin/groupadd", f"--gid={account.gid}", account.name], capture_output=True
        )
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise CannotStart(f"Apptainer needs an account for the job: {done.stderr}")


def hide_token() -> None:
    """From the programs that we start, and from /proc for a job that has our own account."""
    os.environ.pop("GPUBROKER_TOKEN", None)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0)


def _mapping(text: str) -> tuple[str, Account]:
    project, _, name = text.partition("=")
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        message = f"expected PROJECT=ACCOUNT with an account of this machine, not {quoted(text)}"
        raise InvalidInput(message, "--run-as") from None
    if user.pw_uid == 0:
        raise InvalidInput("jobs may not run as root", "--run-as")
    return project, Account(name, user.pw_uid, user.pw_gid, os.getgrouplist(name, user.pw_gid))
