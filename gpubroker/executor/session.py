"""An executor's standing with the broker: its own credential, and the session opened with it."""

import logging
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from gpubroker.errors import BrokerError, Unreachable
from gpubroker.protocol import path
from gpubroker.protocol.sync import SESSION_HEADER, SessionRequest
from gpubroker.transport import Transport

logger = logging.getLogger(__name__)


class Session:
    def __init__(self, broker: Transport, site: str, request: SessionRequest) -> None:
        self.broker, self.node = broker, request.node
        self.is_open = threading.Event()
        self._site, self._request = site, replace(request, host=socket.gethostname())
        self._asking_since: float | None = None

    def path(self, *parts: object) -> str:
        return path("sites", self._site, *parts)

    def post(self, what: str, body: object) -> Any:
        return self.broker.call("POST", self.path(what), body)

    def open(self) -> None:
        """The first time, this enrols the executor."""
        self._asking_since = self._asking_since or time.monotonic()
        request = replace(self._request, asking_for_s=time.monotonic() - self._asking_since)
        try:
            self.broker.headers[SESSION_HEADER] = self.post("session", request)["session"]
        except Unreachable:
            raise
        except BrokerError:
            self._asking_since = None
            raise
        self._asking_since = None
        self.is_open.set()
        logger.info("connected to %s as %s", self._site, self.node or "its gateway")

    def close(self) -> None:
        if self.is_open.is_set():
            with suppress(BrokerError):
                self.post("close-session", {"node": self.node})
