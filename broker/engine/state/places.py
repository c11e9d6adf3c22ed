"""Where a job can go, held as columns so that one rule is tested against every place at once."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from math import inf

import numpy as np
from numpy.typing import NDArray

from broker.engine.state.facts import MICRO, Booking, GpuFacts, NodeFacts

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]

_WHOLE = 2**31  # more MiB than any GPU has


@dataclass(slots=True)
class Load:
    """What is booked on one node."""

    bookings: dict[int, Booking] = field(default_factory=dict)
    booked_mib: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    cpu_milli: int = 0
    memory_mib: int = 0

    def add(self, booking: Booking) -> None:
        self.bookings[booking.job_id] = booking
        self._count(booking, +1)

    def remove(self, booking: Booking) -> None:
        del self.bookings[booking.job_id]
        self._count(booking, -1)

    def copy(self) -> Load:
        return Load(dict(self.bookings), self.booked_mib.copy(), self.cpu_milli, self.memory_mib)

    def _count(self, booking: Booking, sign: int) -> None:
        self.cpu_milli += sign * booking.cpu_milli
        self.memory_mib += sign * booking.memory_mib
        for gpu_id in booking.gpu_ids:
            self.booked_mib[gpu_id] += sign * (booking.share_mib or _WHOLE)


@dataclass(slots=True, eq=False)
class Place:
    """The GPUs of one class on one node, a node with none, or a whole batch site."""

    site_id: int
    node: NodeFacts | None
    class_ids: tuple[int, ...]
    gpus: tuple[GpuFacts, ...] = ()  # those in service
    vram_mib: int = 1  # an unknown size is one indivisible unit
    node_class: Hashable = None  # equal for places that no job could tell apart when empty
    row: int = -1

    @property
    def node_id(self) -> int | None:
        return self.node.id if self.node else None

    @property
    def node_name(self) -> str | None:
        return self.node.name if self.node else None

    def size_of(self, micro_gpus: float, cpu_milli: int, memory_mib: int) -> float:
        """The most that such a job takes of the node's GPUs, CPUs or memory."""
        if (node := self.node) is None:
            return 0
        of_gpus = micro_gpus / MICRO / (len(self.gpus) or inf)
        return max(
            of_gpus, cpu_milli / (node.cpu_milli or inf), memory_mib / (node.memory_mib or inf)
        )

    def rooms(self, load: Load) -> list[int]:
        """The free MiB of each GPU."""
        booked, vram_mib = load.booked_mib, self.vram_mib
        return [
            room
            if (room := vram_mib - gpu.outside_mib - booked[gpu.id]) > 0
            and not gpu.withheld_because
            else 0
            for gpu in self.gpus
        ]


class Table:
    """One row per place. An amount that is unknown, or is a batch system's affair, is infinite."""

    def __init__(self) -> None:
        self.places: dict[int, Place] = {}
        self.codes: dict[str, int] = {"": 0}
        self._spare_rows: list[int] = []

        # These change only with reports and settings.
        self.is_node: Mask = np.zeros(0, bool)
        self.is_batch: Mask = np.zeros(0, bool)
        self.site: Rows = np.zeros(0, np.intp)
        self.kind: Rows = np.zeros(0, np.intp)
        self.cpu_arch: Rows = np.zeros(0, np.intp)
        self.is_in_summary: Mask = np.zeros(0, bool)
        self.is_attended: Mask = np.zeros(0, bool)
        self.is_enrolled: Mask = np.zeros(0, bool)
        self.is_silent: Mask = np.zeros(0, bool)
        self.is_failing: Mask = np.zeros(0, bool)
        self.closed_because: Rows = np.zeros(0, np.intp)  # a code, and 0 for a node that is open
        self.gpus_known: Mask = np.zeros(0, bool)
        self.gpus: Numbers = np.zeros(0)
        self.gpus_in_service: Numbers = np.zeros(0)
        self.vram_mib: Numbers = np.zeros(0)
        self.cpu_milli: Numbers = np.zeros(0)
        self.memory_mib: Numbers = np.zeros(0)

        # These change with every booking.
        self.has_outside_use: Mask = np.zeros(0, bool)
        self.worth_trying: Mask = np.zeros(0, bool)
        self.worth_trying_for_gpus: Mask = np.zeros(0, bool)
        self.idle_gpus: Rows = np.zeros(0, np.intp)
        self.room_mib: Numbers = np.zeros((1, 0))  # by GPU, then by row
        self.most_room_mib: Numbers = np.zeros(0)
        self.free_gpus: Numbers = np.zeros(0)  # parts of GPUs included
        self.free_gpus_on_node: Numbers = np.zeros(0)
        self.free_cpu_milli: Numbers = np.zeros(0)
        self.free_memory_mib: Numbers = np.zeros(0)
        self.first_end: Numbers = np.zeros(0)
        self.last_end: Numbers = np.zeros(0)

    def code(self, word: str) -> int:
        """A number that stands for the word in a column."""
        return self.codes.setdefault(word, len(self.codes))

    def add(self, place: Place, site: int, kind: int) -> None:
        if not self._spare_rows:
            self._grow()
        if (missing := len(place.gpus) - len(self.room_mib)) > 0:
            self.room_mib = np.pad(self.room_mib, ((0, missing), (0, 0)))
        place.row = row = self._spare_rows.pop()
        self.places[row] = place
        self.site[row], self.kind[row] = site, kind
        self.vram_mib[row] = place.vram_mib
        self.room_mib[:, row] = 0
        if (node := place.node) is None:
            self.is_batch[row] = True
            return
        self.is_node[row] = True
        self.is_attended[row], self.is_enrolled[row] = node.is_attended, node.is_enrolled
        self.is_silent[row] = node.closed_because == "silent"
        self.is_failing[row] = node.is_failing
        self.closed_because[row] = self.code(node.closed_because)
        self.cpu_arch[row] = self.code(node.cpu_arch)
        self.gpus_known[row] = node.gpus_known
        self.gpus[row] = sum(gpu.class_id in place.class_ids for gpu in node.gpus)
        self.gpus_in_service[row] = len(place.gpus)
        self.cpu_milli[row] = inf if node.cpu_milli is None else node.cpu_milli
        self.memory_mib[row] = inf if node.memory_mib is None else node.memory_mib
        self.has_outside_use[row] = any(gpu.outside_mib for gpu in place.gpus)

    def remove(self, place: Place) -> None:
        del self.places[place.row]
        self.is_node[place.row] = self.is_batch[place.row] = False
        self.has_outside_use[place.row] = self.is_failing[place.row] = False
        self.is_attended[place.row] = self.is_enrolled[place.row] = False
        self.worth_trying[place.row] = self.worth_trying_for_gpus[place.row] = False
        self.free_gpus[place.row] = 0
        self._spare_rows.append(place.row)

    def show_load(self, places: list[Place], load: Load) -> None:
        """Bring the rows of one node up to date."""
        free_on_node = 0.0
        for place in places:
            row, rooms = place.row, place.rooms(load)
            self.room_mib[: len(rooms), row] = rooms
            self.most_room_mib[row] = max(rooms, default=0)
            self.idle_gpus[row] = rooms.count(place.vram_mib)
            self.free_gpus[row] = free = sum(rooms) / place.vram_mib
            free_on_node += free
        ends = [booking.end for booking in load.bookings.values()] or [0]
        for place in places:
            row = place.row
            self.free_gpus_on_node[row] = free_on_node
            self.free_cpu_milli[row] = self.cpu_milli[row] - load.cpu_milli
            self.free_memory_mib[row] = self.memory_mib[row] - load.memory_mib
            self.first_end[row], self.last_end[row] = min(ends), max(ends)

    def _grow(self) -> None:
        size = len(self.site)
        more = max(size // 4, 16)
        for name, column in list(vars(self).items()):
            if isinstance(column, np.ndarray):
                setattr(self, name, np.pad(column, [(0, 0)] * (column.ndim - 1) + [(0, more)]))
        self._spare_rows = list(reversed(range(size, size + more)))
