"""Places the waiting jobs, one after another, in their order."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from broker.engine.filter.backfill import standing_against
from broker.engine.filter.search import searches_for
from broker.engine.order.queue import JobClass, Queue
from broker.engine.place import holds, packing
from broker.engine.place.workload import WorkloadProfile
from broker.engine.state.demand import Demand
from broker.engine.state.facts import Booking, GpuFacts, Hold, WaitingJob
from broker.engine.state.fleet import Fleet, QueueingHints
from broker.engine.state.places import Place

_HOLDS_REVIEWED_EVERY_S = 1.0


class Choice(NamedTuple):
    demand: Demand
    place: Place
    devices: list[GpuFacts]
    alternative: int
    candidates: int


class Placement(NamedTuple):
    booking: Booking
    choice: Choice
    since: float  # when the job was submitted


class Scheduler:
    def __init__(self, hold_after_s: float) -> None:
        self.fleet = Fleet()
        self.queue = Queue()
        self.workload = WorkloadProfile()
        self.holds: Mapping[int, Hold] = {}
        self.poisonous: dict[int, str] = {}  # jobs taken out of the queue, with the cause
        self._hold_after_s = hold_after_s
        self._holds_reviewed_at = float("-inf")

    def forget(self, job_id: int, *, keeps_its_booking: bool = False) -> None:
        self.queue.remove(job_id)
        self.fleet.release(job_id, hint=not keeps_its_booking)

    def set_holds(self, new: Mapping[int, Hold]) -> None:
        if any(new.get(job_id) != hold for job_id, hold in self.holds.items()):
            self.fleet.hints.anywhere = True
        self.holds = new
        self.fleet.set_held_nodes({hold.node_id for hold in new.values() if hold.node_id})

    def plan(self, now: float, limit: int) -> list[Placement]:
        """Book up to `limit` jobs. `has_work` then says whether another call could book more."""
        self.fleet.ledger.advance(now)
        self._review_holds(now)
        self._wake(self.fleet.take_hints())
        placements: list[Placement] = []
        for job_class in self.queue.in_order(self.fleet.ledger.share):
            try:
                choice = self.choose(job_class.first, now)
            except Exception as error:  # a fault of ours, which must not stall every other job
                self.poisonous[job_class.first.id] = repr(error)[:200]
                self.queue.remove(job_class.first.id)
                continue
            if choice:
                placements.append(self._book(job_class, choice, now))
            else:
                self.queue.put_to_sleep(job_class)
            if len(placements) == limit or self.fleet.hints.anywhere:
                break  # a hold has ended, so job_classes that were passed over come first again
        return placements

    @property
    def has_work(self) -> bool:
        return bool(self.queue.awake) or (self.fleet.hints.anywhere and bool(self.queue.asleep))

    def choose(self, job: WaitingJob, now: float) -> Choice | None:
        """Where the job would go now. Alternatives are tried in their order."""
        fleet = self.fleet
        if not self._might_have_room(job):
            return None
        against = standing_against(self.holds.values(), job, now)
        for alternative, search in enumerate(searches_for(fleet, job)):
            for rows in search.with_room(job, against):
                if not len(rows):
                    continue
                demand, preferred = search.demand, search.preferred(job, rows)
                if fleet.table.is_batch[rows[0]]:
                    row = packing.best_batch_site(fleet, demand, preferred)
                else:
                    row = packing.best_node(
                        fleet.table, demand, preferred, self.workload.costs(fleet)
                    )
                place = fleet.table.places[row]
                devices = demand.devices(place, fleet.load_at(place))
                assert devices is not None
                return Choice(demand, place, devices, alternative, len(rows))
        return None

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

    def _book(self, job_class: JobClass, choice: Choice, now: float) -> Placement:
        job = job_class.first
        ends_by = now + job.walltime_s if job.walltime_s and choice.place.node else None
        booking = choice.demand.booking(job.id, choice.place, choice.devices, ends_by)
        self.fleet.book(booking)
        self.queue.remove(job.id)
        if job.id in self.holds:
            self.set_holds({key: hold for key, hold in self.holds.items() if key != job.id})
        return Placement(booking, choice, job.since)

    def _review_holds(self, now: float) -> None:
        orphaned = any(job_id not in self.queue.jobs for job_id in self.holds)
        if orphaned or now - self._holds_reviewed_at >= _HOLDS_REVIEWED_EVERY_S:
            self._holds_reviewed_at = now
            self.set_holds(
                holds.review(self.fleet, self.queue, self.holds, now - self._hold_after_s)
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
            return any(np.count_nonzero(serving(need)[kinds]) for need in job.requirement.gpus)

        self.queue.wake([job_class for job_class in self.queue.asleep if may_fit(job_class.first)])
