"""Results that could not be sent stay on the node for a while, and are sent when they can be."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

import msgspec

from gpubroker.errors import BrokerError
from gpubroker.executor import shim
from gpubroker.executor.attempt_calls import AttemptCalls
from gpubroker.executor.results import Owed, Results
from gpubroker.executor.state_dir import Folder
from gpubroker.protocol.files import HeldResults
from gpubroker.protocol.sync import Status, as_line

logger = logging.getLogger(__name__)

_HOLD = "held.json"
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 2, 60


@dataclass
class Hold:
    """It is on disk too, so that a restart neither forgets it nor extends it."""

    status: Status
    until: float
    owed: Owed
    reason: str = ""

    @classmethod
    def found_in(cls, folder: Folder) -> Self | None:
        with suppress(OSError, msgspec.ValidationError):
            return msgspec.convert(shim.read(f"{folder.control / _HOLD}"), cls)
        return None

    def save(self, folder: Folder) -> None:
        with suppress(OSError):  # on a full disk, a restart lists the results afresh
            shim.write(f"{folder.control / _HOLD}", msgspec.to_builtins(self))

    def tell(self, folder: Folder, calls: AttemptCalls) -> None:
        until = datetime.fromtimestamp(self.until, UTC)
        held = HeldResults(f"{folder.working_dir}", as_line(self.reason) or "", until)
        calls.send("PUT", "held-results", msgspec.json.encode(held))

    def keep_sending(
        self,
        folder: Folder,
        calls: AttemptCalls,
        results: Results,
        masked: Callable[[str], str],
    ) -> None:
        """Until all are sent or the time is up. Then the attempt's folder goes."""
        pause_s, told = float(_FIRST_PAUSE_S), ""
        while True:
            time.sleep(max(min(pause_s, self.until - time.time()), _FIRST_PAUSE_S))
            began = time.monotonic()
            reason = results.send()
            with suppress(BrokerError):  # after a restart the secrets are not known
                self.reason = reason and masked(reason)
            self.save(folder)
            with suppress(BrokerError):
                if not reason:
                    _release(calls)
                    logger.info("job %s: its held results have been sent", folder.job.id)
                    break
                if results.is_hopeless:
                    self.give_up(folder, calls)
                    break
                if self.reason != told:
                    self.tell(folder, calls)
                    told = self.reason
            if time.time() >= self.until:
                logger.warning("job %s: the time for its held results is up", folder.job.id)
                break
            pause_s = max(min(1.5 * pause_s, _LONGEST_PAUSE_S), 3 * (time.monotonic() - began))
        folder.remove()

    def give_up(self, folder: Folder, calls: AttemptCalls) -> None:
        """Say that nothing more will be sent, so that nobody waits for it."""
        replace(self, until=time.time()).tell(folder, calls)


def _release(calls: AttemptCalls) -> None:
    try:
        calls.send("DELETE", "held-results")
    except BrokerError as error:
        if error.status != 404:  # an earlier call did it
            raise
