"""Sends what a job prints to the broker, with its secrets masked."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping

from gpubroker.executor.attempt_calls import AttemptCalls
from gpubroker.executor.masking import Masker
from gpubroker.protocol.log_limits import CHUNK_BYTES

_MOST_REMARKS = 300


class LogForwarder:
    """After a restart it reads from the beginning, and the broker ignores what it has."""

    def __init__(
        self,
        read: Callable[[int], tuple[int, bytes]],
        calls: AttemptCalls,
        secrets: Callable[[], Mapping[str, str]],
    ) -> None:
        self._read, self._calls, self._secrets = read, calls, secrets
        self._read_to = self._queued_to = 0
        self._made_masker: Masker | None = None
        self._unsent = deque[tuple[int, bytes]]()

    def forward(self) -> bool:
        """Whether there was more. A failure loses nothing: call it again."""
        self.send_queued()
        offset, data = self._read(self._read_to)
        if data:
            if follows_a_gap := offset > self._read_to:
                self._queue(self._masker.flush())
                self._queued_to = offset
            self._queue(self._masker.mask(data, follows_a_gap=follows_a_gap))
            self._read_to = offset + len(data)
            self.send_queued()
        return bool(data)

    def finish(self) -> None:
        while self.forward():
            pass
        self._queue(self._masker.flush())
        self.send_queued()

    def queue_remarks(self, remarks: Iterable[str]) -> None:
        """They follow the job's own output, so this comes after `finish`."""
        text = "".join(f"[gpubroker: {line}]\n" for line in list(remarks)[:_MOST_REMARKS])
        self._queue(self.masked(text).encode())

    def masked(self, text: str) -> str:
        """For a message that may name the job's files. Once the job is over, this may raise."""
        return self._masker.masked(text.encode(errors="replace")).decode(errors="replace")

    def send_queued(self) -> None:
        while self._unsent:
            offset, data = self._unsent[0]
            self._calls.send("POST", "log", data, offset=offset)
            self._unsent.popleft()

    @property
    def _masker(self) -> Masker:
        """Until the secrets are known, this raises, and so nothing is sent."""
        self._made_masker = self._made_masker or Masker(self._secrets().values())
        return self._made_masker

    def _queue(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK_BYTES):
            self._unsent.append((self._queued_to + start, data[start : start + CHUNK_BYTES]))
        self._queued_to += len(data)
