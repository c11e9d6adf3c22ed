"""The sites, nodes and bookings as they stand. It keeps the table in step with them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from broker.engine.state.facts import MICRO, Booking, NodeFacts, PlaceId, ProjectFacts, SiteFacts
from broker.engine.state.kinds import Kinds
from broker.engine.state.ledger import Ledger
from broker.engine.state.node_classes import NodeClasses
from broker.engine.state.places import Load, Numbers, Place, Table

# Enough to find out whether a batch site that reports nothing works at all.
UNMONITORED_GPUS = 8
_MOST_CACHED = 8192


@dataclass(slots=True)
class SiteState:
    facts: SiteFacts
    index: int
    summary: Mapping[int, int] = field(default_factory=dict)  # GPUs by class
    batch_place: Place | None = None

    @property
    def gpu_cap(self) -> float:
        if self.facts.max_gpus is not None:
            return self.facts.max_gpus
        return (sum(self.summary.values()) or UNMONITORED_GPUS) if self.facts.is_batch else inf


@dataclass(slots=True)
class QueueingHints:
    """Where there may be new room. Only the job classes that could use it are woken."""

    kinds: set[int] = field(default_factory=set)
    project_ids: set[int] = field(default_factory=set)
    anywhere: bool = False


class Fleet:
    def __init__(self) -> None:
        self.table = Table()
        self._node_classes = NodeClasses(self.table)
        self._held_node_ids: set[int] = set()
        self.kinds = Kinds()
        self.ledger = Ledger(self.kinds)
        self.sites: dict[int, SiteState] = {}
        self.nodes: dict[int, NodeFacts] = {}
        self.places_on: dict[int, list[Place]] = {}
        self.loads = defaultdict[int, Load](Load)
        self.bookings: dict[int, Sequence[Booking]] = {}  # by job
        self.hints = QueueingHints()
        # By site index.
        self.site_cap: Numbers = np.zeros(0)
        self.site_room: Numbers = np.zeros(0)
        self.cpu_job_room: Numbers = np.zeros(0)
        self._cache: dict[Hashable, Any] = {}

    def cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Remember something until anything but a booking changes."""
        if key not in self._cache:
            if len(self._cache) > _MOST_CACHED:
                self._cache.clear()
            self._cache[key] = compute()
        found: T = self._cache[key]
        return found

    def has_cached(self, key: Hashable) -> bool:
        return key in self._cache

    @property
    def is_attended_anywhere(self) -> bool:
        return self.cached("attended", lambda: bool(self.table.is_attended.any()))

    def set_project(self, project: ProjectFacts) -> None:
        self.ledger.projects[project.id] = project
        self.hints.project_ids.add(project.id)
        self._cache.clear()

    def set_site(self, facts: SiteFacts) -> None:
        if site := self.sites.get(facts.id):
            site.facts = facts
        else:
            site = self.sites[facts.id] = SiteState(facts, len(self.site_cap))
            self.site_cap = np.append(self.site_cap, 0)
            self.site_room = np.append(self.site_room, 0)
            self.cpu_job_room = np.append(self.cpu_job_room, 0)
        self.hints.anywhere = True
        self._lay_out_site(site)

    def set_summary(self, site_id: int, summary: Mapping[int, int]) -> None:
        site = self.sites[site_id]
        if summary != site.summary:
            self._hint(summary.keys() - site.summary.keys())
            site.summary = summary
            rows = np.flatnonzero(self.table.site == site.index)
            listed = [self.kinds.index((class_id,)) for class_id in summary]
            self.table.is_in_summary[rows] = np.isin(self.table.kind[rows], listed)
            self._lay_out_site(site)

    def remove_site(self, site_id: int) -> None:
        for node in [node for node in self.nodes.values() if node.site_id == site_id]:
            self.remove_node(node.id)
        if (site := self.sites.pop(site_id, None)) and site.batch_place:
            self.table.remove(site.batch_place)
        self._cache.clear()

    def set_node(self, node: NodeFacts) -> None:
        if self.nodes.get(node.id) == node:
            return
        self.remove_node(node.id)
        self.nodes[node.id] = node
        site = self.sites[node.site_id]
        self.places_on[node.id] = places = list(self._places(node))
        for place in places:
            self.table.add(place, site.index, self.kinds.index(place.class_ids))
            self.table.is_in_summary[place.row] = any(c in site.summary for c in place.class_ids)
        self.hints.anywhere |= site.facts.is_batch
        self._show_load(node.id, hint=True)
        self._cache.clear()

    def remove_node(self, node_id: int) -> None:
        if node := self.nodes.pop(node_id, None):
            for place in self.places_on.pop(node_id):
                self._node_classes.remove(place)
                self.table.remove(place)
                self._hint(place.class_ids)
            self.hints.anywhere |= self.sites[node.site_id].facts.is_batch
            self._show_load(node_id, hint=False)
            self._cache.clear()

    def book(self, bookings: Sequence[Booking]) -> None:
        """All that one job's attempt holds."""
        for booking in bookings:
            self.bookings[booking.job_id] = bookings
            self.ledger.add(booking)
            if booking.node_id is not None:
                self.loads[booking.node_id].add(booking)
                self._show_load(booking.node_id, hint=False)
            self._show_site_room(self.sites[booking.site_id])

    def release(self, job_id: int, *, hint: bool = True) -> Sequence[Booking]:
        """With `hint`, the job classes that could use the room are woken."""
        for booking in (bookings := self.bookings.pop(job_id, ())):
            self.ledger.remove(booking)
            if booking.node_id is not None:
                self.loads[booking.node_id].remove(booking)
                self._show_load(booking.node_id, hint)
            site = self.sites[booking.site_id]
            self._show_site_room(site)
            if hint and site.gpu_cap < inf:
                self._hint(site.summary)
                self.hints.anywhere |= site.facts.is_batch
            if hint and self.ledger.has_quota(booking.project_id):
                self.hints.project_ids.add(booking.project_id)
        return bookings

    def set_held_nodes(self, node_ids: set[int]) -> None:
        """A held node cannot speak for others that are like it."""
        changed, self._held_node_ids = node_ids ^ self._held_node_ids, node_ids
        for node_id in changed:
            self._show_load(node_id, hint=False)

    def load_at(self, place: Place) -> Load:
        return self.loads[place.node.id] if place.node else Load()

    def places_at(self, place_id: PlaceId) -> list[Place]:
        site_id, node_id = place_id
        if node_id is not None:
            return self.places_on.get(node_id, [])
        site = self.sites.get(site_id)
        return [site.batch_place] if site and site.batch_place else []

    def take_hints(self) -> QueueingHints:
        hints, self.hints = self.hints, QueueingHints()
        return hints

    def _hint(self, class_ids: Iterable[int]) -> None:
        self.hints.kinds.update(self.kinds.index((class_id,)) for class_id in class_ids)

    def _places(self, node: NodeFacts) -> Iterable[Place]:
        cards = tuple((gpu.class_id, gpu.withheld_because, gpu.outside_mib) for gpu in node.gpus)
        node_class = msgspec.json.encode([replace(node, id=0, name="", gpus=()), cards])
        if not node.gpus:
            yield Place(node.site_id, node, (), node_class=node_class)
        for class_id in dict.fromkeys(gpu.class_id for gpu in node.gpus):
            gpus = tuple(gpu for gpu in node.gpus if gpu.class_id == class_id and gpu.is_usable)
            vram_mib = self.kinds.classes[class_id].vram_mib or 1
            yield Place(node.site_id, node, (class_id,), gpus, vram_mib, (node_class, class_id))

    def _lay_out_site(self, site: SiteState) -> None:
        if site.batch_place:
            self.table.remove(site.batch_place)
            site.batch_place = None
        if site.facts.is_batch:
            site.batch_place = place = Place(site.facts.id, None, tuple(sorted(site.summary)))
            self.table.add(place, site.index, self.kinds.index(place.class_ids))
            self.table.is_attended[place.row] = site.facts.is_attended
            self.hints.anywhere = True
        self.site_cap[site.index] = site.gpu_cap * MICRO
        self._show_site_room(site)
        self._cache.clear()

    def _show_site_room(self, site: SiteState) -> None:
        balance = self.ledger.by_site[site.facts.id]
        self.site_room[site.index] = self.site_cap[site.index] - balance.micro_gpus
        self.cpu_job_room[site.index] = site.facts.max_cpu_jobs - balance.cpu_jobs

    def _show_load(self, node_id: int, hint: bool) -> None:
        places = self.places_on.get(node_id, [])
        load = self.loads[node_id]
        if not (places or load.bookings):
            del self.loads[node_id]  # the node has gone
        self.table.show_load(places, load)
        for place in places:
            self._node_classes.note(
                place, is_empty=not (load.bookings or node_id in self._held_node_ids)
            )
        if hint:
            self.hints.kinds.update(self.kinds.index(place.class_ids) for place in places)
