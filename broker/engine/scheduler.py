"""Places the waiting jobs, one after another, in their order."""

import logging
from collections.abc import Mapping

import numpy as np

from broker.engine.filter.backfill import standing_against
from broker.engine.filter.search import searches_for
from broker.engine.order.queue import Queue
from broker.engine.place import holds, packing
from broker.engine.place.workload import WorkloadProfile
from broker.engine.plan import Choice, Group, Placement, Plan
from broker.engine.state.demand import Demand
from broker.engine.state.facts import Hold, WaitingJob
from broker.engine.state.fleet import Fleet, QueueingHints
from broker.engine.state.places import Rows

logger = logging.getLogger(__name__)

_HOLDS_REVIEWED_EVERY_S = 1.0


class Scheduler:
    def __init__(self, hold_after_s: float) -> None:
        self.fleet = Fleet()
        self.queue = Queue()
        self.workload = WorkloadProfile()
        self.holds: Mapping[int, Hold] = {}
        self._parked: dict[int, str] = {}  # since the last plan
        self._hold_after_s = hold_after_s
        self._holds_reviewed_at = float("-inf")

    def forget(self, job_id: int, *, keeps_its_booking: bool = False) -> None:
        self.queue.remove(job_id)
        self.fleet.release(job_id, hint=not keeps_its_booking)
        self._parked.pop(job_id, None)

    def park(self, job_id: int, cause: str) -> None:
        self.queue.remove(job_id)
        self._parked[job_id] = cause[:200]

    def set_holds(self, new: Mapping[int, Hold]) -> None:
        if any(new.get(job_id) != hold for job_id, hold in self.holds.items()):
            self.fleet.hints.anywhere = True
        self.holds = new
        self.fleet.set_held_nodes({hold.node_id for hold in new.values() if hold.node_id})

    def plan(self, now: float, limit: int) -> Plan:
        """Book up to `limit` jobs. `has_work` then says whether another call could book more."""
        holds_before, groups = self.holds, list[Group]()
        self.fleet.ledger.advance(now)
        self._review_holds(now)
        self._wake(self.fleet.take_hints())
        for job_class in self.queue.in_order(self.fleet.ledger.share):
            job = job_class.first
            try:
                placements = self.placements_for(job, now)
            except Exception as error:
                self._park_for(job, error)
            else:
                if placements:
                    groups.append(self._book(job, placements))
                else:
                    self.queue.put_to_sleep(job_class)
            # Once a hold has ended, the job classes that were passed over come first again.
            if len(groups) + len(self._parked) >= limit or self.fleet.hints.anywhere:
                break
        parked, self._parked = self._parked, {}
        return Plan(groups, None if self.holds == holds_before else self.holds, parked)

    @property
    def has_work(self) -> bool:
        return bool(self.queue.awake) or (self.fleet.hints.anywhere and bool(self.queue.asleep))

    def placements_for(self, job: WaitingJob, now: float) -> list[Placement]:
        """All that the job needs, or nothing."""
        if not (choice := self.choose(job, now)):
            return []
        ends_by = now + job.walltime_s if job.walltime_s and choice.place.node else None
        booking = choice.demand.booking(job.id, choice.place, choice.devices, ends_by)
        return [Placement(booking, choice)]

    def choose(self, job: WaitingJob, now: float) -> Choice | None:
        """Where the job would go now. A place that no executor attends is the last resort."""
        if not self._might_have_room(job):
            return None
        fleet, last_resort = self.fleet, None
        against = standing_against(self.holds.values(), job, now)
        for alternative, search in enumerate(searches_for(fleet, job)):
            for rows in filter(len, search.with_room(job, against)):
                preferred = search.preferred(job, rows)
                if not fleet.is_attended_anywhere:
                    return self._best(search.demand, preferred, alternative, len(rows))
                if len(attended := preferred[fleet.table.is_attended[preferred]]):
                    return self._best(search.demand, attended, alternative, len(rows))
                last_resort = last_resort or (search.demand, preferred, alternative, len(rows))
        return self._best(*last_resort) if last_resort else None

    def _best(self, demand: Demand, rows: Rows, alternative: int, candidates: int) -> Choice:
        fleet = self.fleet
        if fleet.table.is_batch[rows[0]]:
            row = packing.best_batch_site(fleet, demand, rows)
        else:
            row = packing.best_node(fleet.table, demand, rows, self.workload.costs(fleet))
        place = fleet.table.places[row]
        devices = demand.devices(place, fleet.load_at(place))
        assert devices is not None
        return Choice(demand, place, devices, alternative, candidates)

    def _might_have_room(self, job: WaitingJob) -> bool:
        """Spares a full fleet the cost of setting up a search for each shape in the backlog."""
        fleet, table = self.fleet, self.fleet.table
        if not job.requirement.gpus or fleet.has_cached((job.project_id, job.requirement)):
            return True
        if np.count_nonzero(fleet.site_room[table.site[table.is_batch]] > 0):
            return True
        rows = table.worth_trying_for_gpus.nonzero()[0]
        for need in job.requirement.gpus:
            roomy = rows if need.is_share else rows[table.idle_gpus[rows] >= need.count]
            if np.count_nonzero(fleet.kinds.serving(need)[table.kind[roomy]]):
                return True
        return False

    def _book(self, job: WaitingJob, placements: list[Placement]) -> Group:
        self.fleet.book([placement.booking for placement in placements])
        self.queue.remove(job.id)
        if job.id in self.holds:
            self.set_holds({key: hold for key, hold in self.holds.items() if key != job.id})
        return Group(job, placements)

    def _park_for(self, job: WaitingJob, error: Exception) -> None:
        """A fault of ours must neither fail the job nor stall the others."""
        if not self._parked:
            logger.error("the engine failed", exc_info=error, extra={"job_id": job.id})
        self.park(job.id, repr(error))

    def _review_holds(self, now: float) -> None:
        orphaned = any(job_id not in self.queue.jobs for job_id in self.holds)
        if orphaned or now - self._holds_reviewed_at >= _HOLDS_REVIEWED_EVERY_S:
            self._holds_reviewed_at = now
            overdue_since = now - self._hold_after_s
            self.set_holds(
                holds.review(self.fleet, self.queue, self.holds, overdue_since, self._park_for)
            )

    def _wake(self, hints: QueueingHints) -> None:
        if hints == QueueingHints():
            return
        table, serving = self.fleet.table, self.fleet.kinds.serving
        with_room = np.zeros(len(self.fleet.kinds), bool)
        with_room[table.kind[table.worth_trying_for_gpus]] = True
        kinds = np.array([kind for kind in hints.kinds if with_room[kind]], np.intp)

        def may_fit(job: WaitingJob) -> bool:
            if hints.anywhere or job.project_id in hints.project_ids or not job.requirement.gpus:
                return True
            if job.could_not_start_at:
                return True  # it may have lost the place that it was waiting for instead
            try:
                return any(np.count_nonzero(serving(need)[kinds]) for need in job.requirement.gpus)
            except Exception:
                return True  # so that `plan` meets the fault too, and parks the job

        self.queue.wake([job_class for job_class in self.queue.asleep if may_fit(job_class.first)])
