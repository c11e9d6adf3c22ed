"""Hand-written SQL, for the paths where building a query or its models costs more than running it.

Rows travel as JSON both ways: msgspec types them on the way in and is far quicker than adapting
arrays on the way out.
"""

import time
from collections.abc import Hashable
from functools import cache
from typing import Any, cast

import msgspec
import psycopg
from django.db import DEFAULT_DB_ALIAS, connection
from django.db.models import Model

# A plan made for an empty table is a poor one after a burst, and statistics are slow to say so.
_PLAN_KEPT_S = 5


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def as_array(ids: Any) -> str | None:
    """Integers or hex digests as an array literal, for `= ANY(%s)`. None stays NULL."""
    return None if ids is None else "{" + ",".join(map(str, ids)) + "}"


def run(query: str, *, prepare: bool = False, **params: Any) -> list[tuple[Any, ...]]:
    """`prepare` is for a statement that takes longer to plan than to run."""
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if prepare:
            # Django's cursors bind on the client, and so cannot prepare. psycopg's default does.
            prepared = psycopg.Cursor(cursor.connection)
            prepared.execute(f"{query} -- {time.monotonic() // _PLAN_KEPT_S}", params, prepare=True)
            return prepared.fetchall() if prepared.rownumber is not None else []
        cursor.execute(query, params)
        return cursor.fetchall() if cursor.description else []


def records[T](kind: type[T], query: str, **params: Any) -> list[T]:
    """The query's rows as structs, matched by column name."""
    [(text,)] = run(f"SELECT coalesce(json_agg(found), '[]')::text FROM ({query}) found", **params)
    found: list[T] = _decoder(cast(Hashable, kind)).decode(text)
    return found


def instances[M: Model](model: type[M], condition: str, **params: Any) -> list[M]:
    """Model instances, where the ORM would take longer to write the query than it takes to run."""
    fields: Any = model._meta.concrete_fields
    columns = [field.attname for field in fields]
    query = f"SELECT {', '.join(columns)} FROM {model._meta.db_table} WHERE {condition}"
    return [
        model.from_db(DEFAULT_DB_ALIAS, columns, list(map(_converted, fields, row, strict=True)))
        for row in run(query, prepare=True, **params)
    ]


def _converted(field: Any, value: object) -> object:
    convert = getattr(field, "from_db_value", None)
    return convert(value, None, connection) if convert else value


@cache
def _decoder(kind: Any) -> Any:
    return msgspec.json.Decoder(list[kind])
