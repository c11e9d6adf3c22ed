"""Rows are locked in the order site, node, job, GPU, and by rising id within each.

Whatever changes several rows of a kind in one transaction locks them all first.
"""

from typing import Any

from django.db.models import QuerySet


def lock(rows: QuerySet[Any]) -> list[int]:
    """Until the transaction ends. Returns their ids."""
    locked = rows.order_by("pk").select_for_update(no_key=True, of=["self"])
    return [row[0] for row in locked.values_list("pk")]
