"""A driver is one way of running jobs: on this node, or through a batch system.

The executor does all the rest: sessions, syncs, leases, files, logs and masking. To add a
gateway, write a `Driver` in this package and offer it in `gpubroker.cli.executors.gateway`.
"""

from typing import Protocol

from gpubroker.executor.privileges import Account
from gpubroker.executor.state_dir import Folder
from gpubroker.executor.wholeness import UnfinishedWrites
from gpubroker.protocol.sync import Status


class Driver(Protocol):
    """It keeps what it knows of a job in `folder.control`, so that it survives a restart."""

    look_every_s: float  # how often to ask for `status`

    def launch(self, folder: Folder, account: Account | None, secrets: dict[str, str]) -> None:
        """Start the job under the account, or raise `CannotStart`.

        The secrets are variables, which must be in no command line, and not be left on disk.
        """

    def was_launched(self, folder: Folder) -> bool:
        """Whether `launch` may have started it. If so, it is never launched again."""

    def has_started(self, folder: Folder) -> bool:
        """Whether its command has run, and so may have left results."""

    def unfinished_writes(self, folder: Folder) -> UnfinishedWrites:
        """So that a save which is under way, or was cut off, is not taken for a checkpoint."""

    def status(self, folder: Folder) -> Status:
        """A final state means that nothing of the job is left running."""

    def stop(self, folder: Folder) -> None:
        """TERM, then KILL after the job's grace. It does not wait, and may come before `launch`."""

    def renew(self, folder: Folder, asked_at: float, lease_s: float) -> None:
        """The broker will not place the job again until `lease_s` after `asked_at`."""

    def read_log(self, folder: Folder, offset: int) -> tuple[int, bytes]:
        """The next output at or after the offset, and where it starts."""
