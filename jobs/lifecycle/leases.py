"""Takes work back from executors that have stopped answering, or that never came."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db.models import Q
from django.utils import timezone

from core import heartbeats
from jobs.lifecycle import store
from jobs.lifecycle.transitions import LiveAllocation, LiveAttempt
from jobs.models import Allocation, Attempt
from sites.models import NodeStatus

logger = logging.getLogger(__name__)

_BATCH = 2000

unfetched = Allocation.objects.filter(ended_at=None, handed_out_at=None)


def sweep() -> None:
    # While no web server runs nobody can renew a lease, so silence means nothing.
    if heartbeats.is_up("web"):
        _lapse_leases()
        if silent := list(NodeStatus.objects.filter(is_live=False).values_list("pk", flat=True)):
            stranded = unfetched.filter(node__in=silent).values_list("pk", "job")
            withdraw_unfetched(dict(stranded[:_BATCH]), "its node fell silent")


def withdraw_unfetched(job_ids: Mapping[int, int], why: str) -> None:
    """`job_ids` is by allocation. One that has been handed out meanwhile stays."""
    with _locked(job_ids) as found:
        for attempt, allocation in found:
            if not allocation.handed_out_at:
                attempt.withdraw(allocation, timezone.now(), why)


def _lapse_leases() -> None:
    """An outage extends a lease by its own length."""
    now = timezone.now()
    expired = Allocation.objects.filter(lease_expires_at__lte=now).order_by("lease_expires_at")
    rows = expired.filter(Q(flagged_at=None) | Q(job__state="cancelled")).values_list(
        "pk", "job", "renewed_at", "lease_expires_at", named=True
    )[:_BATCH]
    if not rows:
        return
    downtime = heartbeats.Downtime(min(row.renewed_at for row in rows))

    def has_lapsed(each: Any) -> bool:
        return bool(each.lease_expires_at + downtime.since(each.renewed_at) <= now)

    with _locked({row.pk: row.job for row in rows if has_lapsed(row)}) as found:
        for attempt, allocation in found:
            if not has_lapsed(allocation):
                continue
            logger.info(
                "a lease lapsed", extra={"job_id": attempt.job_id, "attempt_id": attempt.id}
            )
            if not allocation.handed_out_at:
                attempt.withdraw(allocation, now, "nothing picked it up")
            elif allocation.node_id is None and not attempt.is_cancelled:
                allocation.flagged_at = now  # the batch job may well be running still
            else:
                counts = not allocation.is_excused(downtime)
                attempt.give_up(
                    allocation, Attempt.State.LOST, now, "its lease lapsed", counts=counts
                )


@contextmanager
def _locked(job_ids: Mapping[int, int]) -> Iterator[Iterator[tuple[LiveAttempt, LiveAllocation]]]:
    with store.of_jobs(job_ids.values()) as attempts:
        # Lazily, since ending one allocation may end the others of its attempt.
        yield (
            (attempt, each)
            for attempt in attempts
            for each in attempt.allocations
            if each.id in job_ids and not each.ended_at
        )
