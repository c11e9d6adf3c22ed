"""Sees one attempt through, on a thread of its own: files in, launch, log out, outputs out."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import httpx

from gpubroker.errors import BrokerError, InvalidInput
from gpubroker.executor import job_files
from gpubroker.executor.accounts import Accounts
from gpubroker.executor.orders import CannotStart, Status
from gpubroker.executor.privileges import Account
from gpubroker.executor.state_dir import Folder, erase
from gpubroker.transport import Transport

logger = logging.getLogger(__name__)

_LOG_SENT_EVERY_S = 0.5
_RETRY_AFTER_S = 1


class Runner(Protocol):
    """Where attempts run: on this node, or in a batch system. It keeps its state in the folder."""

    look_every_s: float

    def launch(self, folder: Folder, account: Account | None) -> None: ...
    def was_launched(self, folder: Folder) -> bool: ...
    def status(self, folder: Folder) -> Status: ...
    def stop(self, folder: Folder) -> None: ...
    def renew(self, folder: Folder, asked_at: float, lease_s: float) -> None: ...
    def read_log(self, folder: Folder, offset: int) -> tuple[int, bytes]: ...


class AllocationRunner:
    """`status` becomes final only once the broker has the log and the outputs."""

    def __init__(
        self,
        folder: Folder,
        runner: Runner,
        accounts: Accounts,
        broker: Transport,
        path: str,
        on_change: Callable[[], None],
    ) -> None:
        self.folder, self.status = folder, Status("queued")
        self._runner, self._accounts, self._on_change = runner, accounts, on_change
        self._broker, self._path = broker, path
        self._log_offset, self._log_sent_at = 0, 0.0

    def begin(self) -> None:
        threading.Thread(target=self._tend, daemon=True).start()

    def stop(self) -> None:
        self._runner.stop(self.folder)

    def _tend(self) -> None:
        """No exception may end this thread early, or the attempt would hold its GPUs for ever."""
        try:
            if not self._runner.was_launched(self.folder):
                self._start()
        except Exception as error:
            self._tell(Status("start_failed", None, f"{error}"))
            return
        while True:
            try:
                self._tell(self._finish(self._watch()))
                return
            except Exception as error:  # a full disk or a lost mount; the job may be running still
                logger.warning("attempt %s: %r", self.folder.order.attempt, error)
                time.sleep(_RETRY_AFTER_S)

    def _start(self) -> None:
        folder, job = self.folder, self.folder.order.job
        account = self._accounts.of(job)
        if folder.scratch.exists():
            erase(folder.scratch)  # a restart cut the last try short
        directories = [folder.scratch, *(folder.scratch / name for name in ("work", "home", "tmp"))]
        for directory in directories:
            directory.mkdir(0o700)
        if account:
            for directory in reversed(directories):
                os.chown(directory, account.uid, account.gid)
        if job.upload:
            job_files.unpack(account, folder.working_dir, self._insist("GET", "upload").content)
        self._runner.launch(folder, account)

    def _watch(self) -> Status:
        while not (status := self._runner.status(self.folder)).is_final:
            self._tell(status)
            if time.monotonic() - self._log_sent_at > _LOG_SENT_EVERY_S:
                self._log_sent_at = time.monotonic()
                with suppress(BrokerError):
                    self._send_log(self._send)
            time.sleep(self._runner.look_every_s)
        return status

    def _finish(self, status: Status) -> Status:
        with suppress(BrokerError, InvalidInput):  # the attempt is over there, or its log refused
            while self._send_log(self._insist):
                pass
            if self.folder.order.job.outputs and status.state in (
                "succeeded",
                "failed",
                "timed_out",
            ):
                return self._send_outputs(status)
        return status

    def _send_outputs(self, status: Status) -> Status:
        job = self.folder.order.job
        try:
            data, remarks = job_files.pack(
                self._accounts.of(job), self.folder.working_dir, job.outputs
            )
            self._insist("PUT", "outputs", data)
        except (InvalidInput, CannotStart) as error:
            remarks = f"its outputs could not be returned: {error}"
            if status.state == "succeeded":
                status = Status("failed", None, remarks)
        if remarks:
            note = "".join(f"[gpubroker: {line}]\n" for line in remarks.splitlines()[:300]).encode()
            self._insist("POST", "log", note, query={"offset": self._log_offset})
        return status

    def _send_log(self, send: Callable[..., httpx.Response]) -> bool:
        offset, data = self._runner.read_log(self.folder, self._log_offset)
        if data:
            self._log_offset = send("POST", "log", data, query={"offset": offset}).json()["offset"]
        return bool(data)

    def _send(
        self, method: str, what: str, data: bytes | None = None, **options: Any
    ) -> httpx.Response:
        return self._broker.send(method, f"{self._path}/{what}", data, **options)

    def _insist(self, *request: Any, **options: Any) -> httpx.Response:
        while True:
            try:
                return self._send(*request, **options)
            except BrokerError as error:
                if error.status == 404:
                    raise
                if error.status in (400, 413):
                    raise InvalidInput(f"{error}") from None
                time.sleep(_RETRY_AFTER_S)

    def _tell(self, status: Status) -> None:
        if status != self.status:
            self.status = status
            detail = [f"{each}" for each in (status.exit_code, status.message) if each is not None]
            order = self.folder.order
            logger.info(
                "job %s, attempt %s: %s",
                order.job.id,
                order.attempt,
                ", ".join([status.state, *detail]),
            )
            self._on_change()
