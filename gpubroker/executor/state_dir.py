"""What is kept on disk for each attempt, so that a restart forgets nothing."""

import fcntl
import logging
import os
import stat
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil

from gpubroker.errors import InvalidInput
from gpubroker.private_files import write_private
from gpubroker.protocol.sync import Assignment, JobToRun

logger = logging.getLogger(__name__)

_ASSIGNMENT, _OWNER = "order.json", "owner"
VARIABLES = "variables"  # for a batch job, which deletes the file as it starts


@dataclass
class Folder:
    assignment: Assignment
    control: Path  # ours alone
    scratch: Path  # the job's own
    is_whole: bool = True  # else `assignment` is a stand-in, until the broker sends it again
    unreadable: set[str] = field(default_factory=set)  # files of ours

    @property
    def attempt(self) -> int:
        return self.assignment.attempt

    @property
    def job(self) -> JobToRun:
        return self.assignment.job

    @property
    def working_dir(self) -> Path:
        return Path(self.job.workdir or self.scratch / "work")

    @property
    def umask(self) -> int:
        """In a shared workdir, the directory's own permissions say who may read."""
        return 0o022 if self.job.workdir else 0o077

    def mend(self, assignment: Assignment) -> None:
        self.assignment, self.is_whole = assignment, True
        self.unreadable.discard(_ASSIGNMENT)

    def remove_all_but_results(self) -> None:
        """The raw log, and whatever a program cached, may hold a secret."""
        self.remove_secrets()
        if self.job.secrets:
            homes = [self.scratch / "home", self.scratch / "tmp"]
            threading.Thread(target=erase, args=homes).start()

    def remove_secrets(self) -> None:
        for path in (self.control / VARIABLES, *self.control.glob("log.*")):
            path.unlink(missing_ok=True)

    def remove(self) -> None:
        """In the background, however many files it has. What we could not read is never erased."""
        if self.unreadable:
            if self.job.secrets:
                self.remove_secrets()
            names = " or ".join(sorted(self.unreadable))
            logger.warning(
                "could not read %s, so %s and %s stay", names, self.control, self.scratch
            )
            return
        (self.control / _ASSIGNMENT).unlink(missing_ok=True)
        threading.Thread(target=erase, args=[self.scratch, self.control]).start()


def erase(*paths: Path) -> None:
    """Unlike `shutil.rmtree`, these tools manage a tree of any depth."""
    if os.geteuid() != 0:  # a job may leave directories that their owner cannot write to
        subprocess.run(["/bin/chmod", "-R", "u+rwx", *paths], capture_output=True)
    subprocess.run(["/bin/rm", "-rf", *paths], capture_output=True)


class StateDir:
    def __init__(self, root: Path, machine: str, *, for_other_accounts: bool) -> None:
        self.root = root = root.resolve()
        umask = os.umask(0o022)
        root.mkdir(0o711, parents=True, exist_ok=True)
        (root / "attempts").mkdir(0o700, exist_ok=True)
        (root / "jobs").mkdir(0o711, exist_ok=True)
        os.umask(umask)
        for parent in (root, *root.parents) if for_other_accounts else ():
            if not parent.stat().st_mode & stat.S_IXOTH:
                raise InvalidInput(
                    f"jobs' accounts cannot enter {parent}; choose another", "--state-dir"
                )
        self._lock = (root / "attempts" / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInput(f"another agent or gateway is using {root}") from None
        # A copy of this directory is another instance. Within one `boot`, the lock shows that
        # no earlier process of this instance is left.
        self.instance = f"{machine}:{os.fstat(self._lock.fileno()).st_ino}"
        boot = text_of(Path("/proc/sys/kernel/random/boot_id")) or psutil.boot_time()
        self.boot = f"{boot}:{root.stat().st_dev}"

    def create(self, assignment: Assignment) -> Folder:
        folder = self._folder(assignment)
        folder.control.mkdir(0o700, exist_ok=True)
        write_private(folder.control / _OWNER, self.instance)
        write_private(folder.control / _ASSIGNMENT, msgspec.json.encode(assignment).decode())
        return folder

    def found(self) -> Iterator[Folder]:
        """What an earlier run left, without what came here in a copy of another's directory."""
        for control in self.root.glob("attempts/[1-9]*/"):
            if text_of(control / _OWNER) not in ("", self.instance):
                logger.warning("%s was copied from elsewhere, so it is left alone", control)
            elif control.name.isdecimal():
                yield self._read(control)

    def _read(self, control: Path) -> Folder:
        stand_in = Assignment(int(control.name), JobToRun(id=0, project_id=0), [], 0, None, 0)
        folder = self._folder(stand_in)
        folder.is_whole = False
        try:
            stored = (control / _ASSIGNMENT).read_bytes()
            folder.assignment = msgspec.json.decode(stored, type=Assignment)
            # If it lacks a field, the default may not be what the job asked for.
            folder.is_whole = stored == msgspec.json.encode(folder.assignment)
        except FileNotFoundError:
            pass  # half made, or half erased
        except OSError, ValueError, msgspec.DecodeError:
            folder.unreadable.add(_ASSIGNMENT)
        return folder

    def _folder(self, assignment: Assignment) -> Folder:
        name = f"{assignment.attempt}"
        return Folder(assignment, self.root / "attempts" / name, self.root / "jobs" / name)


def machine_id() -> str:
    """The same after a reboot, and different on a clone. Only root may read the first choice."""
    cards = sorted(Path("/sys/class/net").glob("*/device"))
    files = [Path("/sys/class/dmi/id/product_uuid"), *(card.parent / "address" for card in cards)]
    return next(filter(None, map(text_of, files)), "")


def text_of(path: Path) -> str:
    """Empty for a file that is not there, or is closed to us."""
    with suppress(FileNotFoundError, PermissionError):
        return path.read_text(errors="replace").strip()
    return ""
