"""What is kept on disk for each attempt, so that a restart forgets nothing."""

import fcntl
import os
import stat
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpubroker.errors import InvalidInput
from gpubroker.executor.orders import Order
from gpubroker.private_files import write_private


@dataclass(frozen=True)
class Folder:
    order: Order
    control: Path  # ours alone
    scratch: Path  # the job's own

    @property
    def working_dir(self) -> Path:
        return Path(self.order.job.workdir or self.scratch / "work")

    def remove(self) -> None:
        """The attempt is forgotten at once. Its files go in the background, however many."""
        (self.control / "order.json").unlink(missing_ok=True)
        threading.Thread(target=erase, args=[self.scratch, self.control]).start()


def erase(*paths: Path) -> None:
    """Unlike `shutil.rmtree`, these tools manage a tree of any depth."""
    if os.geteuid() != 0:  # a job may leave directories that their owner cannot write to
        subprocess.run(["/bin/chmod", "-R", "u+rwx", *paths], capture_output=True)
    subprocess.run(["/bin/rm", "-rf", *paths], capture_output=True)


class StateDir:
    def __init__(self, root: Path, *, for_other_accounts: bool) -> None:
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

    def create(self, order: Order) -> Folder:
        folder = self._folder(order)
        folder.control.mkdir(0o700, exist_ok=True)
        write_private(folder.control / "order.json", msgspec.json.encode(order).decode())
        return folder

    def found(self) -> Iterator[Folder]:
        """What an earlier run left half made or half erased is cleared away."""
        for control in self.root.glob("attempts/[0-9]*"):
            try:
                order = msgspec.json.decode((control / "order.json").read_bytes(), type=Order)
            except (FileNotFoundError, msgspec.DecodeError):
                erase(self.root / "jobs" / control.name, control)
            else:
                yield self._folder(order)

    def _folder(self, order: Order) -> Folder:
        name = f"{order.attempt}"
        return Folder(order, self.root / "attempts" / name, self.root / "jobs" / name)
