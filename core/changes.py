"""The change log, which lets any number of processes keep a copy of the fleet up to date.

A writer records what it changed in its own transaction. A reader remembers PostgreSQL's snapshot
of its last look, and asks for the rows that this snapshot could not see. A cursor on ids would
miss a transaction that commits late.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from datetime import timedelta
from uuid import uuid4

from django.db import transaction
from django.db.models.functions import Now
from django.dispatch import Signal

from core import sql
from core.models import Change, Topic

KEPT_FOR_S = 900
_TRUSTED_FOR_S = 600  # the rest allows for a writer's transaction being slow

committed = Signal()


def record(kind: Topic, ids: Collection[int], *, author: str = "", wake: bool = True) -> None:
    """Call this inside the transaction that changes the rows."""
    if not ids:
        return
    sql.run(
        recording(kind, "%(ids)s::bigint[]", "%(author)s"),
        prepare=True,
        ids=sql.as_array(ids),
        author=author,
    )
    if wake:
        announce()


def recording(kind: Topic, ids: str, author: str = "''") -> str:
    """The statement itself, to make part of a larger one. Then call `announce`."""
    return f"""INSERT INTO core_change (xid, kind, ids, author)
               VALUES (pg_current_xact_id()::text::bigint, '{kind.value}', {ids}, {author})"""


def announce() -> None:
    transaction.on_commit(lambda: committed.send(Change))


def prune() -> None:
    Change.objects.filter(made_at__lt=Now() - timedelta(seconds=KEPT_FOR_S)).delete()


def forget_all() -> None:
    """A restored backup brings another server's transaction ids, which mean nothing here."""
    Change.objects.all().delete()


class Reader:
    """Follows the log from the moment it is made. It skips the changes recorded in its name."""

    def __init__(self) -> None:
        self.name = uuid4().hex
        self._first_unseen = 2**62
        self._unfinished: list[str] = []
        self.read()

    @property
    def may_have_missed_some(self) -> bool:
        return time.monotonic() - self._read_at > _TRUSTED_FOR_S

    def read(self) -> defaultdict[str, set[int]]:
        """The ids changed since the last call, by kind. Sets `now` to the database's time."""
        self._read_at = time.monotonic()
        [(snapshot, now, rows)] = sql.run(
            """SELECT pg_current_snapshot()::text, date_part('epoch', statement_timestamp()),
                      (SELECT json_agg(json_build_array(kind, ids)) FROM core_change
                       WHERE (xid BETWEEN %(first)s AND 1::bigint << 62
                              OR xid = ANY(%(unfinished)s::bigint[]))
                         AND author <> %(name)s)""",
            prepare=True,
            first=self._first_unseen,
            unfinished=sql.as_array(self._unfinished),
            name=self.name,
        )
        _, first_unseen, unfinished = snapshot.split(":")
        self._first_unseen = int(first_unseen)
        self._unfinished = unfinished.split(",") if unfinished else []
        self.now: float = now
        self.records_read = len(rows or ())
        changed = defaultdict(set)
        for kind, ids in rows or ():
            changed[kind].update(ids)
        return changed
