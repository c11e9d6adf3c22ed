"""The loop that every executor runs: say what we observe, and act on what the broker desires."""

import logging
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import msgspec

from gpubroker.errors import BrokerError, Unreachable
from gpubroker.executor import shim
from gpubroker.executor.accounts import Accounts
from gpubroker.executor.allocation_runner import AllocationRunner
from gpubroker.executor.drivers import Driver
from gpubroker.executor.session import Session
from gpubroker.executor.state_dir import Folder, StateDir
from gpubroker.protocol.sync import Status, StatusUpdate, SyncAnswer, SyncRequest

logger = logging.getLogger(__name__)

_LONGEST_PAUSE_S = 10
# The broker places the next job a moment after it hears that one has ended.
_AFTER_AN_END_S = (0.05, 0.25)


class SyncLoop:
    def __init__(
        self, session: Session, state: StateDir, driver: Driver, accounts: Accounts
    ) -> None:
        self.changed = threading.Event()
        self.runners: dict[int, AllocationRunner] = {}  # by attempt
        self.on_answer: Callable[[SyncAnswer, bool], None] = lambda answer, some_ended: None
        self._session, self._state, self._driver, self._accounts = session, state, driver, accounts
        for folder in state.found():
            # The broker must agree before we launch what we only found.
            folder.is_whole &= driver.was_launched(folder)
            self._run(folder)

    def run(self, *, until: Callable[[], bool], leaving: bool = False) -> None:
        """Rides out an outage. A refusal, such as of the token, is raised only at the start."""
        failures, has_synced, lease_s, complaint = 0, leaving, 60.0, ""
        soon: list[float] = []
        while not until():
            self.changed.clear()
            try:
                answer, some_ended = self.sync(leaving=leaving)
            except BrokerError as error:
                if not isinstance(error, Unreachable):
                    if not has_synced:
                        raise
                    self._session.is_open.clear()  # the broker may have been restored, or reset us
                if complaint != (complaint := f"{error}"):
                    logger.warning("%s; trying again", error)
                failures += 1
                pause_s = min(failures / 2, _LONGEST_PAUSE_S, lease_s / 10)
            else:
                if failures:
                    logger.info("the broker answers again")
                failures, has_synced, lease_s, complaint = 0, True, answer.lease_s, ""
                soon = [*_AFTER_AN_END_S] if some_ended else soon
                pause_s = min(soon.pop(0) if soon else answer.next_sync_s, answer.next_sync_s)
            if not until():
                self.changed.wait(pause_s * random.uniform(0.8, 1))

    def sync(self, *, leaving: bool = False) -> tuple[SyncAnswer, bool]:
        """Returns the answer, and whether the broker has just heard of an attempt's end."""
        if not self._session.is_open.is_set():
            self._session.open()
        told = {attempt_id: runner.status for attempt_id, runner in self.runners.items()}
        asked_at = shim.clock()
        answer = self._tell(told, leaving=leaving)
        to_stop, ignored = set(answer.stop), set(answer.ignored)

        for attempt_id, status in told.items():
            runner = self.runners[attempt_id]
            with _surviving(attempt_id):
                if status.is_final:
                    self.runners.pop(attempt_id).folder.remove()
                elif attempt_id in ignored:
                    runner.stop("the broker does not know it, or has given it up")
                else:
                    self._driver.renew(runner.folder, asked_at, answer.lease_s)
                    if attempt_id in to_stop:
                        runner.stop("the broker asks")
        if unheard_of := to_stop.difference(told):
            self._tell(dict.fromkeys(unheard_of, Status("stopped", None, "it is not running here")))
        # What the broker has given up on may still be on the GPUs that it has given out again.
        if ignored.isdisjoint(self.runners):
            for assignment in (each for each in answer.start if each.attempt not in told):
                with _surviving(assignment.attempt):
                    folder = self._state.create(assignment)
                    self._driver.renew(folder, asked_at, assignment.expires_in_s)
                    self._run(folder)
        some_ended = any(status.is_final for status in told.values())
        self.on_answer(answer, some_ended)
        return answer, some_ended

    def stop_everything(self, within_s: float) -> None:
        for runner in self.runners.values():
            runner.stop("the agent is leaving")
        deadline = time.monotonic() + within_s
        with suppress(BrokerError):
            self.sync(leaving=True)
        self.run(until=lambda: not self.runners or time.monotonic() > deadline, leaving=True)

    def _tell(self, statuses: Mapping[int, Status], *, leaving: bool = False) -> SyncAnswer:
        updates = [
            StatusUpdate(s.state, s.exit_code, _line(s.message), _line(s.batch_id), id=key)
            for key, s in statuses.items()
        ]
        request = SyncRequest(self._session.node, updates, leaving)
        return msgspec.convert(self._session.post("sync", request), SyncAnswer)

    def _run(self, folder: Folder) -> None:
        self.runners[folder.attempt] = runner = AllocationRunner(
            folder, self._driver, self._accounts, self._session, self.changed.set
        )
        threading.Thread(target=runner.run, daemon=True).start()


@contextmanager
def _surviving(attempt_id: int) -> Iterator[None]:
    """One attempt's trouble with the disk must not cost the others their leases."""
    try:
        yield
    except OSError as error:
        logger.warning("attempt %s: %s", attempt_id, error)


def _line(text: str | None) -> str | None:
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]+", " ", text or "").strip()[:255] or None
