"""This process's copy of the fleet and the queue, kept up to date from the change log."""

import heapq
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from django.conf import settings

from broker.brokerage import queries
from broker.brokerage.queries import NodeRow, QueueRow
from broker.engine.scheduler import Scheduler
from broker.engine.state.facts import Booking
from core import changes
from core.models import Topic
from sites.models import Site

Changed = defaultdict[str, set[int]]


class Cache:
    def __init__(self) -> None:
        self.log = changes.Reader()
        self.scheduler = Scheduler(settings.HOLD_AFTER_S)
        self._fleet = self.scheduler.fleet
        self._unread: Changed = defaultdict(set)
        self._newest_job_id = 0
        self._ttls_s: dict[int, int] = {}
        self._expires_at: dict[int, float] = {}
        self._expiries: list[tuple[float, int]] = []

        self._load_sites(set(Site.objects.values_list("pk", flat=True)), set(), set())
        self._load_jobs(None)
        self._load_holds()
        for project_id, weight in queries.past_weights().items():
            self._fleet.ledger.by_project[project_id].past_weight = weight

    def look(self) -> Changed:
        """All that has changed since the last `refresh`, without applying it."""
        for kind, ids in self.log.read().items():
            self._unread[kind] |= ids
        return self._unread

    def invalidate(self, job_ids: Collection[int]) -> None:
        """Have the next `refresh` take these jobs from the database again."""
        self._unread[Topic.JOB].update(job_ids)

    def refresh(self) -> None:
        changed, self._unread = self.look(), defaultdict(set)
        self._fleet.ledger.advance(self.log.now)
        self.load_projects(changed[Topic.PROJECT])
        stale = {*self._due_to_expire(), *self._with_suspect_gpus(changed[Topic.JOB])}
        self._load_sites(changed[Topic.SITE], changed[Topic.NODE], stale)
        if changed[Topic.JOB]:
            self._load_jobs(changed[Topic.JOB])
        if changed[Topic.HOLD]:
            self._load_holds()

    def load_projects(self, ids: Collection[int]) -> None:
        for project in queries.projects(ids) if ids else ():
            self._fleet.set_project(project)

    def _load_sites(self, site_ids: set[int], node_ids: set[int], stale_ids: set[int]) -> None:
        """Rows are read before the rows that they refer to, which therefore exist or have gone."""
        if not (site_ids or node_ids or stale_ids):
            return
        fleet = self._fleet
        rows = queries.nodes(node_ids | stale_ids, self._with_new_lifetimes(site_ids))
        gone = (node_ids | stale_ids).difference(row.facts.id for row in rows) & fleet.nodes.keys()
        touched = site_ids | {fleet.nodes[node_id].site_id for node_id in gone}
        for node in (row.facts for row in rows):
            if node.id in node_ids or fleet.nodes.get(node.id) != node:
                touched.add(node.site_id)
        summaries = queries.summaries(touched)
        self._load_classes({gpu.class_id for row in rows for gpu in row.facts.gpus})
        self._load_classes({class_id for summary in summaries.values() for class_id in summary})

        wanted = site_ids | (touched - fleet.sites.keys())
        found = queries.sites(wanted) if wanted else []
        for site in found:
            fleet.set_site(site)
        for site_id in wanted.difference(site.id for site in found):
            fleet.remove_site(site_id)
        for node_id in gone:
            fleet.remove_node(node_id)
        for row in rows:
            if row.facts.site_id in fleet.sites:
                fleet.set_node(row.facts)
                self._watch(row)
        for site_id in summaries.keys() & fleet.sites.keys():
            fleet.set_summary(site_id, summaries[site_id])

    def _with_new_lifetimes(self, site_ids: set[int]) -> list[int]:
        """Only that setting changes what is known of a site's nodes."""
        found = {site.id: site.ttl_s for site in queries.sites(site_ids)} if site_ids else {}
        new = [site_id for site_id, ttl_s in found.items() if self._ttls_s.get(site_id) != ttl_s]
        self._ttls_s |= found
        return new

    def _load_holds(self) -> None:
        holds = queries.holds()
        self._load_classes({class_id for hold in holds.values() for class_id in hold.class_ids})
        self.scheduler.set_holds(holds)

    def _load_classes(self, ids: set[int]) -> None:
        known = self._fleet.kinds.classes
        if missing := ids - known.keys():
            known.update(queries.classes(missing))

    def _load_jobs(self, ids: Collection[int] | None) -> None:
        rows = queries.jobs(ids)
        placed = None if ids is None else [row.id for row in rows if not row.is_waiting]
        bookings = [] if placed == [] else queries.bookings(placed)
        self._load_what_they_refer_to(rows, bookings)

        booked = defaultdict[int, list[Booking]](list)
        for booking in bookings:
            booked[booking.job_id].append(booking)
        for job_id in ids or ():
            before = self._fleet.bookings.get(job_id)
            is_unmoved = before is not None and _rooms(before) == _rooms(booked.get(job_id, ()))
            self.scheduler.forget(job_id, keeps_its_booking=is_unmoved)
        for of_one_job in booked.values():
            self._fleet.book(of_one_job)
        for row in rows:
            try:
                job = row.as_waiting()
                if row.id > self._newest_job_id:
                    self._newest_job_id = row.id
                    self.scheduler.workload.observe(job.requirement)
                if row.is_waiting:
                    self.scheduler.queue.add(job)
            except Exception as error:
                if row.is_waiting:
                    self.scheduler.park(row.id, f"it could not be loaded: {error!r}")

    def _load_what_they_refer_to(self, rows: list[QueueRow], bookings: list[Booking]) -> None:
        project_ids = {row.project_id for row in rows} | {each.project_id for each in bookings}
        self.load_projects(project_ids - self._fleet.ledger.projects.keys())
        self._load_sites(
            {each.site_id for each in bookings} - self._fleet.sites.keys(), set(), set()
        )
        self._load_classes({class_id for each in bookings for class_id in each.class_ids})

    def _with_suspect_gpus(self, job_ids: set[int]) -> Iterator[int]:
        """These jobs' nodes, where their ending may clear a GPU without the node being logged."""
        for job_id in self._fleet.bookings.keys() & job_ids:
            for booking in self._fleet.bookings[job_id]:
                node = self._fleet.nodes.get(booking.node_id or 0)
                if node and any(gpu.withheld_because == "suspect" for gpu in node.gpus):
                    yield node.id

    def _watch(self, row: NodeRow) -> None:
        """An unchanged report is not logged, so a node is read again when due to expire."""
        if row.changes_at and self._expires_at.get(row.facts.id) != row.changes_at:
            self._expires_at[row.facts.id] = row.changes_at
            heapq.heappush(self._expiries, (row.changes_at, row.facts.id))

    def _due_to_expire(self) -> Iterator[int]:
        while self._expiries and self._expiries[0][0] <= self.log.now:
            expires_at, node_id = heapq.heappop(self._expiries)
            if self._expires_at.get(node_id) == expires_at:
                del self._expires_at[node_id]
                yield node_id


def _rooms(bookings: Iterable[Booking]) -> set[tuple[int, int | None, frozenset[int]]]:
    return {(each.site_id, each.node_id, frozenset(each.gpu_ids)) for each in bookings}


_lock = threading.Lock()
_kept: list[Cache] = []


@contextmanager
def borrowed() -> Iterator[Cache]:
    """The cache, for one thread at a time. After any failure it is rebuilt from the database."""
    with _lock:
        cache = _kept.pop() if _kept else None
        if cache is None or cache.log.may_have_missed_some:
            cache = Cache()
        yield cache
        _kept.append(cache)


def keep_warm() -> None:
    """So that an explanation waits neither for a first load nor for a long catching up."""
    with borrowed() as cache:
        cache.refresh()


def discard() -> None:
    with _lock:
        _kept.clear()
