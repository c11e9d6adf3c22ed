"""An executor's calls about one attempt."""

import time
from collections.abc import Callable
from typing import Any

import httpx
import msgspec

from gpubroker.errors import BrokerError, InvalidInput
from gpubroker.executor.session import Session
from gpubroker.files.remote import Progress, Remote

_RETRY_AFTER_S = 1


class AttemptCalls:
    def __init__(self, session: Session, attempt: int) -> None:
        self._broker, self._address = session.broker, session.path("attempts", attempt)

    def send(
        self, method: str, what: str, data: bytes | None = None, **query: Any
    ) -> httpx.Response:
        return self._broker.send(method, f"{self._address}/{what}", data, query=query)

    def get[T](self, what: str, kind: type[T]) -> T:
        return msgspec.json.decode(self.send("GET", what).content, type=kind)

    def files(self, progress: Progress, patience_s: float) -> Remote:
        return Remote(self._broker, f"{self._address}/files", progress, patience_s)


def insist[T](call: Callable[[], T]) -> T:
    """Through any outage. It raises only if the attempt is over there, or the call is refused."""
    while True:
        try:
            return call()
        except BrokerError as error:
            if error.status == 404:
                raise
            if error.status in (400, 413):
                raise InvalidInput(f"{error}") from None
            time.sleep(_RETRY_AFTER_S)
