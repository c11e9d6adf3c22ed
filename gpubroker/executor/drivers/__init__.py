"""A driver is one way of running jobs: on this node, or through a batch system.

The executor does all the rest: sessions, syncs, leases, uploads, logs and outputs. To add a
gateway, write a `Driver` in this package and offer it in `gpubroker.cli.executors.gateway`.
"""

from typing import Protocol

from gpubroker.executor.privileges import Account
from gpubroker.executor.state_dir import Folder
from gpubroker.protocol.sync import Status


class Driver(Protocol):
    """It keeps what it knows of a job in `folder.control`, so that it survives a restart."""

    look_every_s: float  # how often to ask for `status`

    def launch(self, folder: Folder, account: Account | None) -> None:
        """Start the job under the account, or raise `CannotStart`."""

    def was_launched(self, folder: Folder) -> bool:
        """Whether `launch` may have started it. If so, it is never launched again."""

    def status(self, folder: Folder) -> Status:
        """A final state means that nothing of the job is left running."""

    def stop(self, folder: Folder) -> None:
        """Ask for the job to stop, without waiting. This may come before `launch`."""

    def renew(self, folder: Folder, asked_at: float, lease_s: float) -> None:
        """The broker will not place the job again until `lease_s` after `asked_at`."""

    def read_log(self, folder: Folder, offset: int) -> tuple[int, bytes]:
        """The next output at or after the offset, and where it starts."""
