"""The loop that every executor runs: say what we observe, and act on what the broker desires."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import msgspec

from gpubroker.errors import BrokerError, Unreachable
from gpubroker.executor import shim
from gpubroker.executor.allocation_runner import AllocationRunner, Workplace
from gpubroker.executor.state_dir import Folder, StateDir
from gpubroker.protocol.sync import Status, StatusUpdate, SyncAnswer, SyncRequest, as_line

logger = logging.getLogger(__name__)

_LONGEST_PAUSE_S = 10
_PATIENCE_IN_LEAVING_S = 25
# The broker places the next job a moment after it hears that one has ended.
_AFTER_AN_END_S = (0.05, 0.25)


class SyncLoop:
    def __init__(self, workplace: Workplace, state: StateDir) -> None:
        self.changed = threading.Event()
        self.runners: dict[int, AllocationRunner] = {}  # by attempt
        self.on_answer: Callable[[SyncAnswer, bool], None] = lambda answer, some_ended: None
        self._workplace, self._state, self.holding = workplace, state, workplace.holding
        self._session, self._driver = workplace.session, workplace.driver
        for folder in state.found():
            # The broker must agree before we launch what we only found.
            folder.is_whole &= self._driver.was_launched(folder)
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
                    self.runners.pop(attempt_id).release()
                elif attempt_id in ignored:
                    runner.stop("the broker does not know it, or has given it up")
                else:
                    self._driver.renew(runner.folder, asked_at, answer.lease_s)
                    if attempt_id in to_stop:
                        runner.stop("the broker asks")
        if unheard_of := to_stop.difference(told):
            self._tell(dict.fromkeys(unheard_of, Status("stopped", None, "it is not running here")))
        # What the broker has given up on may still be on the GPUs that it has given out again.
        if all(self.runners[each].has_stopped for each in ignored.intersection(self.runners)):
            for assignment in (each for each in answer.start if each.attempt not in told):
                with _surviving(assignment.attempt):
                    folder = self._state.create(assignment)
                    self._driver.renew(folder, asked_at, assignment.expires_in_s)
                    self._run(folder)
        some_ended = any(status.is_final for status in told.values())
        self.on_answer(answer, some_ended)
        return answer, some_ended

    def stop_everything(self, is_impatient: Callable[[], bool]) -> None:
        """Waits for each job's grace, and then for as long as its results make headway."""
        for runner in self.runners.values():
            runner.stop("the agent is leaving")
        asked_at = time.monotonic()

        def is_worth_waiting_for(runner: AllocationRunner) -> bool:
            stops_by = asked_at + runner.folder.job.grace_s
            since = max(runner.moved_at, asked_at) if runner.has_stopped else stops_by
            return time.monotonic() < since + _PATIENCE_IN_LEAVING_S

        def is_done() -> bool:
            return is_impatient() or not any(map(is_worth_waiting_for, self.runners.values()))

        with suppress(BrokerError):
            self.sync(leaving=True)
        self.run(until=is_done, leaving=True)

    def _tell(self, statuses: Mapping[int, Status], *, leaving: bool = False) -> SyncAnswer:
        updates = [
            StatusUpdate(s.state, s.exit_code, as_line(s.message), as_line(s.batch_id), id=key)
            for key, s in statuses.items()
        ]
        request = SyncRequest(self._session.node, updates, leaving)
        return msgspec.convert(self._session.post("sync", request), SyncAnswer)

    def _run(self, folder: Folder) -> None:
        self.runners[folder.attempt] = runner = AllocationRunner(
            folder, self._workplace, self.changed.set
        )
        threading.Thread(target=runner.run, daemon=True).start()


@contextmanager
def _surviving(attempt_id: int) -> Iterator[None]:
    """One attempt's trouble with the disk must not cost the others their leases."""
    try:
        yield
    except OSError as error:
        logger.warning("attempt %s: %s", attempt_id, error)
