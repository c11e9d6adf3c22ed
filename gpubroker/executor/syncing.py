"""The loop that an agent and a gateway share: say what we hold, and act on the difference."""

import logging
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from gpubroker.errors import BrokerError, Unreachable
from gpubroker.executor import shim
from gpubroker.executor.accounts import Accounts
from gpubroker.executor.allocation_runner import AllocationRunner, Runner
from gpubroker.executor.orders import Status, SyncAnswer
from gpubroker.executor.state_dir import Folder, StateDir
from gpubroker.transport import Transport, path

logger = logging.getLogger(__name__)

_LONGEST_PAUSE_S = 10
# The broker places the next job a moment after it hears that one has ended.
_AFTER_AN_END_S = (0.05, 0.25)


class Syncer:
    def __init__(
        self,
        broker: Transport,
        site: str,
        node: str | None,
        state: StateDir,
        runner: Runner,
        accounts: Accounts,
    ) -> None:
        self.changed = threading.Event()
        self.held: dict[int, AllocationRunner] = {}
        self.on_answer: Callable[[SyncAnswer, bool], None] = lambda answer, some_ended: None
        self._broker, self._site, self._node = broker, site, node
        self._state, self._runner, self._accounts = state, runner, accounts
        for folder in state.found():
            self._hold(folder).begin()

    def run(self, *, until: Callable[[], bool], leaving: bool = False) -> None:
        """Rides out an outage. A refusal, such as of the token, is raised only at the start."""
        failures, has_synced, lease_s = 0, leaving, 60.0
        soon: list[float] = []
        while not until():
            self.changed.clear()
            try:
                answer, some_ended = self.sync(leaving=leaving)
            except BrokerError as error:
                if not (has_synced or isinstance(error, Unreachable)):
                    raise
                logger.log(
                    logging.DEBUG if failures else logging.WARNING, "%s; trying again", error
                )
                failures += 1
                pause_s = min(failures / 2, _LONGEST_PAUSE_S, lease_s / 10)
            else:
                if failures:
                    logger.info("the broker answers again")
                failures, has_synced, lease_s = 0, True, answer.lease_s
                soon = [*_AFTER_AN_END_S] if some_ended else soon
                pause_s = min(soon.pop(0) if soon else answer.next_sync_s, answer.next_sync_s)
            if not until():
                self.changed.wait(pause_s * random.uniform(0.8, 1))

    def sync(self, *, leaving: bool = False) -> tuple[SyncAnswer, bool]:
        """Returns the answer, and whether the broker has just heard of an attempt's end."""
        told = {attempt_id: tended.status for attempt_id, tended in self.held.items()}
        body = {
            "node": self._node,
            "leaving": leaving,
            "attempts": [_news(*each) for each in told.items()],
        }
        asked_at = shim.clock()
        answer = msgspec.convert(
            self._broker.call("POST", path("sites", self._site, "sync"), body), SyncAnswer
        )

        for attempt_id, status in told.items():
            if status.is_final:
                with _surviving(attempt_id):
                    self.held.pop(attempt_id).folder.remove()
                continue
            tended = self.held[attempt_id]
            with _surviving(attempt_id):
                if attempt_id not in answer.ignored:
                    self._runner.renew(tended.folder, asked_at, answer.lease_s)
                if attempt_id in answer.stop:
                    tended.stop()
        if unheard_of := set(answer.stop).difference(told):
            stopped = [
                _news(each, Status("stopped", None, "it is not running here"))
                for each in unheard_of
            ]
            self._broker.call(
                "POST", path("sites", self._site, "sync"), {"node": self._node, "attempts": stopped}
            )
        # What the broker has given up on may still be on the GPUs that it has given out again.
        if not any(each in self.held for each in answer.ignored):
            for order in (each for each in answer.start if each.attempt not in told):
                with _surviving(order.attempt):
                    folder = self._state.create(order)
                    self._runner.renew(folder, asked_at, order.expires_in_s)
                    self._hold(folder).begin()
        some_ended = any(status.is_final for status in told.values())
        self.on_answer(answer, some_ended)
        return answer, some_ended

    def stop_everything(self, within_s: float) -> None:
        for tended in self.held.values():
            tended.stop()
        deadline = time.monotonic() + within_s
        with suppress(BrokerError):
            self.sync(leaving=True)
        self.run(until=lambda: not self.held or time.monotonic() > deadline, leaving=True)

    def _hold(self, folder: Folder) -> AllocationRunner:
        where = path("sites", self._site, "attempts", folder.order.attempt)
        tended = AllocationRunner(
            folder, self._runner, self._accounts, self._broker, where, self.changed.set
        )
        self.held[folder.order.attempt] = tended
        return tended


@contextmanager
def _surviving(attempt_id: int) -> Iterator[None]:
    """One attempt's trouble with the disk must not cost the others their leases."""
    try:
        yield
    except OSError as error:
        logger.warning("attempt %s: %s", attempt_id, error)


def _news(attempt_id: int, status: Status) -> dict[str, object]:
    line = re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]+", " ", status.message or "").strip()[:255]
    return {
        "id": attempt_id,
        "state": status.state,
        "exit_code": status.exit_code,
        "message": line or None,
    }
