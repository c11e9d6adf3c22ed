"""Takes back jobs that wait on a node with no agent, once there is room where they would run."""

import random
from datetime import timedelta

from django.db.models.functions import Now

from broker.brokerage import queries
from broker.brokerage.cache import borrowed
from jobs.lifecycle import leases

_GIVEN_TO_SYNC = timedelta(seconds=30)  # the longest that any agent is told to wait
_LOOKED_AT = 32  # nodes, and jobs, each time


def reassign_unattended() -> None:
    with borrowed() as cache:
        cache.refresh()
        fleet, scheduler, movable = cache.scheduler.fleet, cache.scheduler, set()
        if not fleet.is_attended_anywhere:
            return
        unattended = [
            node.id
            for node in fleet.nodes.values()
            if not node.is_attended and fleet.loads[node.id].bookings
        ]
        unattended = random.sample(unattended, min(len(unattended), _LOOKED_AT))
        waiting = leases.unfetched.filter(
            node__in=unattended, renewed_at__lt=Now() - _GIVEN_TO_SYNC
        )
        job_ids = dict(waiting.order_by("?").values_list("pk", "job")[:_LOOKED_AT])
        for row in queries.jobs(job_ids.values()):
            booked = fleet.release(row.id, hint=False)
            found = scheduler.placements_for(row.as_waiting(), cache.log.now)
            if found and all(fleet.table.is_attended[each.choice.place.row] for each in found):
                movable.add(row.id)
                booked = [each.booking for each in found]  # so that no two count on one room
            fleet.book(booked)
        cache.invalidate(movable)
    leases.withdraw_unfetched(
        {key: job_id for key, job_id in job_ids.items() if job_id in movable},
        "its node has no agent, and another has room",
    )
