"""The broker's file sets as one transfer sees them: its calls, retries, threads and progress."""

import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from gpubroker.errors import BrokerError, Unreachable
from gpubroker.protocol.files import Link
from gpubroker.transport import Transport
lazy from gpubroker.files import links  # urllib3 is slow to load

# What is being done, and how many of how many bytes. It may raise, to end the transfer.
Progress = Callable[[str, int, int], None]

_LONGEST_PAUSE_S = 2
# A piece that passes through the broker takes one of its threads.
_THREADS_TO_BROKER, _THREADS_TO_STORE = 2, 4


class LinkRefused(Unreachable):
    """It has probably expired, so the way on is to ask for another."""


class Remote:
    """`address` is `files` for a person, and is under its attempt for an executor."""

    def __init__(
        self,
        broker: Transport,
        address: str = "files",
        progress: Progress | None = None,
        patience_s: float = 60,
    ) -> None:
        self._broker, self._address, self._patience_s = broker, address, patience_s
        self._progress = progress or (lambda *_: None)
        self._has_answered = False
        self._stalled_since: float | None = None
        self._stage, self._done, self._total = "", 0, 0
        self._lock, self._has_failed = threading.Lock(), False

    def call[T](
        self, kind: type[T], method: str, what: str, body: object = None, /, **query: Any
    ) -> T:
        address = f"{self._address}/{what}".rstrip("/")
        answer = self._broker.call(method, address, body, query=query, repeatable=True)
        self._has_answered = True
        return msgspec.convert(answer, kind)

    @contextmanager
    def following(
        self,
        method: str,
        link: Link,
        content: Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[Iterator[bytes]]:
        """The body of the answer."""
        url = link.url if link.is_direct else self._broker.url + link.url
        try:
            with links.following(method, url, content, link.headers | dict(headers or {})) as body:
                yield body
        except Unreachable:
            raise
        except BrokerError as error:
            if error.status in (400, 403):
                raise LinkRefused(error.message, error.status) from None
            if error.status >= 500:
                raise Unreachable(error.message, error.status) from None
            raise

    def persist[T](self, step: Callable[[], T], unless: type[Exception] | tuple[()] = ()) -> T:
        """Repeat a step through an outage, until nothing has moved for too long."""
        pause_s = 0.05
        while True:
            try:
                return step()
            except Unreachable as error:
                self._stalled_since = since = self._stalled_since or time.monotonic()
                is_hopeless = not self._has_answered or time.monotonic() - since > self._patience_s
                if is_hopeless or self._has_failed or isinstance(error, unless):
                    raise
            self._progress(self._stage, self._done, self._total)
            time.sleep(pause_s * random.uniform(0.5, 1))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def move_each(self, move: Callable[[Link], None], links: Sequence[Link]) -> None:
        threads = _THREADS_TO_STORE if links and links[0].is_direct else _THREADS_TO_BROKER
        self.in_parallel(lambda link: self.persist(lambda: move(link), LinkRefused), links, threads)

    def in_parallel[T](self, work: Callable[[T], None], items: Sequence[T], threads: int) -> None:
        """Stops at the first failure. Unlike a pool's, these threads never delay an exit."""
        waiting, failures = iter(items), list[BaseException]()

        def drain() -> None:
            try:
                for item in waiting:
                    if failures:
                        return
                    work(item)
            except BaseException as failure:
                failures.append(failure)
                self._has_failed = True

        helpers = [threading.Thread(target=drain, daemon=True) for _ in items[1:threads]]
        for helper in helpers:
            helper.start()
        drain()
        for helper in helpers:
            helper.join()
        self._has_failed = False
        if failures:
            raise failures[0]

    def begin(self, stage: str, total: int) -> None:
        self._stage, self._done, self._total = stage, 0, total
        self._progress(stage, 0, total)

    def advance(self, size: int) -> None:
        with self._lock:
            self._done = min(self._done + size, self._total)
            self._stalled_since = None
            self._progress(self._stage, self._done, self._total)
