"""The node agent: reports this machine's hardware, and runs what the broker gives it."""

import logging
import threading
import time
from contextlib import suppress

from msgspec.structs import replace

from gpubroker.errors import BrokerError, Unreachable
from gpubroker.executor.accounts import Accounts
from gpubroker.executor.drivers.node import NodeDriver
from gpubroker.executor.hardware import Hardware
from gpubroker.executor.orders import SyncAnswer
from gpubroker.executor.shim import GRACE_S
from gpubroker.executor.state_dir import StateDir
from gpubroker.executor.syncing import Syncer
from gpubroker.transport import Transport, path

logger = logging.getLogger(__name__)

_REPORT_EVERY_S = 60
_LEAVE_WITHIN_S = GRACE_S + 5


class Agent:
    def __init__(
        self, broker: Transport, site: str, hardware: Hardware, state: StateDir, accounts: Accounts
    ) -> None:
        self._broker, self._site, self._hardware = broker, site, hardware
        self._node = hardware.report.node
        self.syncer = Syncer(broker, site, self._node, state, NodeDriver(hardware), accounts)
        self.syncer.on_answer = self._on_answer
        self.idle_since = time.monotonic()
        self._report_due, self._reporting = threading.Event(), threading.Lock()
        self._report_every_s: float = _REPORT_EVERY_S
        self._has_left = False

    def start_reporting(self) -> None:
        """A slow vendor tool then holds up only the reports, and never a lease."""
        self._report_due.set()
        threading.Thread(target=self._report_forever, daemon=True).start()

    def leave(self, *, for_good: bool) -> None:
        """Stop the jobs, so that they are tried elsewhere, and take no more."""
        with self._reporting, suppress(BrokerError):
            self._has_left = True
            self._send(replace(self._hardware.report, unavailable="its agent has stopped"))
        self.syncer.stop_everything(_LEAVE_WITHIN_S)
        if for_good:
            try:
                self._broker.call("DELETE", path("sites", self._site, "nodes", self._node))
            except BrokerError as error:
                logger.warning("could not sign off: %s", error)

    def _on_answer(self, answer: SyncAnswer, some_ended: bool) -> None:
        # A large fleet is told to sync slowly, and a report costs the broker more than a sync.
        every_s = min(max(_REPORT_EVERY_S, 10 * answer.next_sync_s), answer.report_ttl_s / 3)
        if some_ended or not answer.node_known or every_s < self._report_every_s:
            self._report_due.set()
        self._report_every_s = every_s
        if some_ended or self.syncer.held:
            self.idle_since = time.monotonic()

    def _report_forever(self) -> None:
        while True:
            self._report_due.wait(self._report_every_s)
            self._report_due.clear()
            try:
                self._hardware.look()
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
                logger.info("reported %s to %s, with %s GPUs", self._node, self._site, gpus)
                self.syncer.changed.set()

    def _send(self, report: object) -> str:
        [stored] = self._broker.call("POST", path("sites", self._site, "reports"), report)["nodes"]
        return f"{stored['outcome']}"
