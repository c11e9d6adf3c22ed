"""The places that have room for one alternative of a job."""

from collections.abc import Iterator, Sequence

import numpy as np

from broker.engine.filter import capacity
from broker.engine.filter.backfill import hold_checks
from broker.engine.filter.checks import Check, Rejections, all_but, narrow
from broker.engine.filter.eligibility import Eligible, eligible
from broker.engine.state.demand import Demand
from broker.engine.state.facts import Hold, PlaceId, WaitingJob
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Rows
from jobs.requirements.predicate import Mismatch


class Search:
    """Holds what stays true from one booking to the next, so that jobs of one shape share it."""

    def __init__(self, fleet: Fleet, demand: Demand, rejections: Rejections | None = None) -> None:
        self.demand = demand
        self.eligible = eligible(fleet, demand, rejections)
        self.rows: Rows = np.concatenate(self.eligible)
        self._fleet = fleet
        self._is_eligible_node = np.zeros(len(fleet.table.site), bool)
        self._is_eligible_node[self.eligible.nodes] = True
        capped = demand.count and np.isfinite(fleet.site_cap[fleet.table.site[self.rows]]).any()
        caps = [capacity.site_cap_check(fleet, demand, fleet.site_room)] if capped else []
        self._has_quota = bool(demand.count) and fleet.ledger.has_quota(demand.project_id)
        self._node_checks = [*caps, *capacity.node_checks(fleet, demand)]
        self._batch_checks = caps if demand.count else [capacity.cpu_job_check(fleet)]

    def allowed(self, job: WaitingJob, rejections: Rejections | None = None) -> Eligible:
        """A job does not return to where it could not start, unless there is nowhere else."""
        if not job.could_not_start_at:
            return self.eligible
        check = self._avoiding(job.could_not_start_at)
        if not check.passes(self.rows).any():
            return self.eligible
        return Eligible(*(narrow(rows, [check], rejections) for rows in self.eligible))

    def with_room(
        self, job: WaitingJob, holds: Sequence[Hold], rejections: Rejections | None = None
    ) -> Iterator[Rows]:
        """First the nodes, where it would start at once, and then the batch sites."""
        nodes, batch_sites = self.allowed(job)
        if rejections is None and not _tells_nodes_apart(job):
            table = self._fleet.table
            worth_trying = table.worth_trying_for_gpus if self.demand.count else table.worth_trying
            nodes = (self._is_eligible_node & worth_trying).nonzero()[0]
        quotas = self.quota_checks()
        for rows, checks in ((nodes, self._node_checks), (batch_sites, self._batch_checks)):
            rows = narrow(rows, quotas + checks, rejections)
            if holds and len(rows):
                rows = narrow(rows, hold_checks(self._fleet, self.demand, holds, rows), rejections)
            yield rows

    def quota_checks(self) -> list[Check]:
        if not self._has_quota:
            return []
        quotas = self._fleet.ledger.quotas(self.demand.project_id)
        return list(capacity.quota_checks(self._fleet, self.demand, quotas))

    def preferred(self, job: WaitingJob, rows: Rows) -> Rows:
        """A retry goes elsewhere, and to where other jobs have not just failed to start."""
        if job.went_wrong_at:
            table = self._fleet.table
            if (table.is_enrolled[rows] & table.is_attended[rows]).any():
                rows = rows[table.is_attended[rows]]  # the same agent again is better than none
            elsewhere = narrow(rows, [self._avoiding(job.went_wrong_at)])
            rows = elsewhere if len(elsewhere) else rows
            trusted = rows[~table.is_failing[rows]]
            rows = trusted if len(trusted) else rows
        return rows

    def _avoiding(self, place_ids: frozenset[PlaceId]) -> Check:
        places = [place for place_id in place_ids for place in self._fleet.places_at(place_id)]
        return Check(
            all_but(self._fleet.table, places), lambda place: [Mismatch("failed_here", "", "")]
        )


def _tells_nodes_apart(job: WaitingJob) -> bool:
    """For other jobs, only one empty node of each node class is tried."""
    return bool(job.went_wrong_at)


def demands_of(fleet: Fleet, job: WaitingJob) -> list[Demand]:
    needs = job.requirement.gpus or (None,)
    return [Demand(fleet, job.project_id, job.requirement, need) for need in needs]


def searches_for(fleet: Fleet, job: WaitingJob) -> list[Search]:
    """One for each alternative, best first."""
    return fleet.cached(
        (job.project_id, job.requirement),
        lambda: [Search(fleet, demand) for demand in demands_of(fleet, job)],
    )
