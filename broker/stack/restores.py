"""After a restore, skips every id that may have been given out since the backup was taken.

Nothing in a backup says how far the ids went on. So they restart from a number that follows the
clock, and rises faster than a broker can use them up.
"""

import time

from django.db import transaction

from core import changes, sql

_FROM = 1_767_225_600  # 2026-01-01
# A project's id is added to a uid, so it has to stay small.
_IDS_PER_S = {"jobs_job": 1e5, "jobs_attempt": 1e5, "broker_token": 1e3, "jobs_project": 1 / 60}


def was_restored() -> bool:
    """Each migration is recorded in a transaction of its own, but a dump is loaded in one."""
    first, second = sql.run("SELECT xmin::text FROM django_migrations ORDER BY id LIMIT 2")
    return first == second


@transaction.atomic
def skip_lost_ids() -> None:
    for table, per_s in _IDS_PER_S.items():
        sql.run(
            """SELECT setval(ids, greatest(nextval(ids), %(floor)s))
               FROM pg_get_serial_sequence(%(table)s, 'id') ids""",
            table=table,
            floor=int((time.time() - _FROM) * per_s),
        )
    changes.forget_all()
    # Rewriting a row gives it a transaction of its own again, so this happens once.
    sql.run(
        "UPDATE django_migrations SET id = id WHERE id = (SELECT min(id) FROM django_migrations)"
    )
