"""Sees one allocation through, on a thread of its own: files in, launch, log out, outputs out."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
import msgspec

from gpubroker.errors import BrokerError, CannotStart, InvalidInput
from gpubroker.executor import job_files
from gpubroker.executor.accounts import Accounts
from gpubroker.executor.drivers import Driver
from gpubroker.executor.session import Session
from gpubroker.executor.state_dir import Folder, erase
from gpubroker.protocol.sync import Assignment, Status

logger = logging.getLogger(__name__)

_LOG_SENT_EVERY_S = 0.5
_RETRY_AFTER_S = 1


class AllocationRunner:
    """`status` becomes final only once the broker has the log and the outputs."""

    def __init__(
        self,
        folder: Folder,
        driver: Driver,
        accounts: Accounts,
        session: Session,
        on_change: Callable[[], None],
    ) -> None:
        self.folder, self.status = folder, Status("queued")
        self._driver, self._accounts, self._on_change = driver, accounts, on_change
        self._session, self._is_stopping = session, False
        self._log_offset, self._log_sent_at = 0, 0.0

    def stop(self, why: str) -> None:
        self._driver.stop(self.folder)
        if not self._is_stopping:
            self._is_stopping = True
            logger.info("stopping job %s, since %s", self.folder.job.id, why)

    def run(self) -> None:
        """No exception may end this thread early, or the attempt would hold its GPUs for ever."""
        if not self.folder.is_whole:
            with suppress(BrokerError, InvalidInput, msgspec.DecodeError):  # it is over there
                sent = self._insist("GET", "").content
                self.folder.mend(msgspec.json.decode(sent, type=Assignment))
        try:
            if not self._driver.was_launched(self.folder):
                if not self.folder.is_whole:
                    raise CannotStart("the broker does not know it, or has given it up")
                self._start()
        except Exception as error:
            self._tell(Status("start_failed", None, f"{error}"))
            return
        while True:
            try:
                self._tell(self._finish(self._watch()))
                return
            except Exception as error:  # a full disk or a lost mount; the job may be running still
                logger.warning("attempt %s: %r", self.folder.attempt, error)
                time.sleep(_RETRY_AFTER_S)

    def _start(self) -> None:
        folder, job = self.folder, self.folder.job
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
        self._driver.launch(folder, account)

    def _watch(self) -> Status:
        while not (status := self._driver.status(self.folder)).is_final:
            self._tell(status)
            if time.monotonic() - self._log_sent_at > _LOG_SENT_EVERY_S:
                self._log_sent_at = time.monotonic()
                with suppress(BrokerError):
                    self._send_log(self._send)
            time.sleep(self._driver.look_every_s)
        return status

    def _finish(self, status: Status) -> Status:
        with suppress(BrokerError, InvalidInput):  # the attempt is over there, or its log refused
            while self._send_log(self._insist):
                pass
            if self.folder.job.outputs and status.state in (
                "succeeded",
                "failed",
                "timed_out",
            ):
                return self._send_outputs(status)
        return status

    def _send_outputs(self, status: Status) -> Status:
        job = self.folder.job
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
        offset, data = self._driver.read_log(self.folder, self._log_offset)
        if data:
            self._log_offset = send("POST", "log", data, query={"offset": offset}).json()["offset"]
        return bool(data)

    def _send(
        self, method: str, what: str, data: bytes | None = None, **options: Any
    ) -> httpx.Response:
        where = self._session.path("attempts", self.folder.attempt, what)
        return self._session.broker.send(method, where, data, **options)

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
            code = "" if status.exit_code is None else f"exit code {status.exit_code}"
            what = ", ".join(filter(None, [status.state, code, status.message]))
            logger.info("job %s (attempt id %s): %s", self.folder.job.id, self.folder.attempt, what)
            self._on_change()
