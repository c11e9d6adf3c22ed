"""The node agent: reports this machine's hardware, and runs what the broker gives it."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from gpubroker.errors import BrokerError, Unreachable
from gpubroker.executor.hardware import Hardware
from gpubroker.executor.session import Session
from gpubroker.executor.sync_loop import SyncLoop
from gpubroker.protocol.sync import SyncAnswer

logger = logging.getLogger(__name__)

_REPORT_EVERY_S = 60


class Agent:
    def __init__(self, session: Session, hardware: Hardware, loop: SyncLoop) -> None:
        self._session, self._hardware, self.loop = session, hardware, loop
        self.loop.on_answer = self._on_answer
        self.idle_since = time.monotonic()
        self._report_due, self._reporting = threading.Event(), threading.Lock()
        self._report_every_s: float = _REPORT_EVERY_S
        self._has_left = False

    def start_reporting(self) -> None:
        """A slow vendor tool then holds up only the reports, and never a lease."""
        self._report_due.set()
        threading.Thread(target=self._report_forever, daemon=True).start()

    def leave(self, *, for_good: bool, is_impatient: Callable[[], bool]) -> None:
        """Stop the jobs, so that they are tried elsewhere, and take no more."""
        with self._reporting, suppress(BrokerError):
            self._has_left = True
            if self._session.is_open.is_set():
                self._send(replace(self._hardware.report, unavailable="its agent has stopped"))
        self.loop.stop_everything(is_impatient)
        if for_good:
            for runner in list(self.loop.holding):
                runner.give_up_results()
            try:
                self._session.broker.call("DELETE", self._session.path("nodes", self._session.node))
            except BrokerError as error:
                logger.warning("could not sign off: %s", error)
        self._session.close()

    def _on_answer(self, answer: SyncAnswer, some_ended: bool) -> None:
        # A large fleet is told to sync slowly, and a report costs the broker more than a sync.
        every_s = min(max(_REPORT_EVERY_S, 10 * answer.next_sync_s), answer.report_ttl_s / 3)
        if some_ended or not answer.node_known or every_s < self._report_every_s:
            self._report_due.set()
        self._report_every_s = every_s
        if some_ended or self.loop.runners:
            self.idle_since = time.monotonic()

    def _report_forever(self) -> None:
        while True:
            self._report_due.wait(self._report_every_s)
            self._report_due.clear()
            try:
                self._hardware.look()
                self._session.is_open.wait()
                self._report()
            except Exception as error:  # the node would fall silent if this thread ended
                logger.log(
                    logging.DEBUG if isinstance(error, Unreachable) else logging.WARNING,
                    "could not report: %s",
                    error,
                )
                self._report_due.set()
                time.sleep(min(self._report_every_s, 5))
            time.sleep(0.2)  # many short jobs must not keep the vendor tool running

    def _report(self) -> None:
        with self._reporting:
            if not self._has_left and self._send(self._hardware.report) != "unchanged":
                gpus = len(self._hardware.report.gpus or ())
                logger.info("reported %s, with %s GPUs", self._session.node, gpus)
                self.loop.changed.set()

    def _send(self, report: object) -> str:
        [stored] = self._session.post("reports", report)["nodes"]
        return f"{stored['outcome']}"
