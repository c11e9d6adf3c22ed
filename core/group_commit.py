"""Group commit: a web process's threads share one round trip to the database.

The first thread to join a group leads it. It waits for the group before to finish, and then does
the work of all who joined meanwhile. Each item is still done after it was asked for and before its
caller goes on, so nothing is stale and nothing is promised early.
"""

import threading
from collections.abc import Callable, Sequence

from django.db import connection


class _Group[T, R]:
    def __init__(self) -> None:
        self.items: list[T] = []
        self.results: Sequence[R] = ()
        self.error: BaseException | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()


class GroupCommit[T, R]:
    def __init__(self, do_all: Callable[[Sequence[T]], Sequence[R]]) -> None:
        self._do_all = do_all
        self._next = _Group[T, R]()
        self._joining, self._committing = threading.Lock(), threading.Lock()

    def __call__(self, item: T) -> R:
        if connection.in_atomic_block:  # others must not share this transaction's fate
            return self._do_all([item])[0]
        with self._joining:
            group, position = self._next, len(self._next.items)
            group.items.append(item)
        if position == 0:
            self._lead(group)
        with group.unfinished:
            if group.error:
                raise group.error
            return group.results[position]

    def _lead(self, group: _Group[T, R]) -> None:
        with self._committing:
            with self._joining:
                self._next = _Group()
            try:
                group.results = self._do_all(group.items)
            except BaseException as error:
                group.error = error
        group.unfinished.release()
