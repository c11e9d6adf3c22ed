"""What each site and project has in use, against its caps, and each project's fair share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from broker.engine.state.facts import MICRO, Booking, Hold, ProjectFacts, fair_weight
from broker.engine.state.kinds import Kinds
from broker.engine.state.places import Mask

HALF_LIFE_S = 86_400


@dataclass(slots=True)
class Balance:
    """What one site or one project has in use."""

    bookings: dict[tuple[int, int], Booking] = field(default_factory=dict)  # by job and rank
    micro_gpus: int = 0
    micro_gpus_by_classes: defaultdict[tuple[int, ...], int] = field(
        default_factory=lambda: defaultdict(int)
    )
    jobs_by_micro_gpus: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    weight: float = 0
    past_weight: float = 0  # a moving average of `weight`

    @property
    def cpu_jobs(self) -> int:
        return self.jobs_by_micro_gpus[0]

    @property
    def smallest_micro_gpus(self) -> float:
        return min(
            (size for size, jobs in self.jobs_by_micro_gpus.items() if size and jobs), default=inf
        )

    def add(self, booking: Booking) -> None:
        self.bookings[booking.job_id, booking.rank] = booking
        self._count(booking, +1)

    def remove(self, booking: Booking) -> None:
        del self.bookings[booking.job_id, booking.rank]
        self._count(booking, -1)

    def _count(self, booking: Booking, sign: int) -> None:
        self.micro_gpus += sign * booking.micro_gpus
        self.micro_gpus_by_classes[booking.class_ids] += sign * booking.micro_gpus
        self.jobs_by_micro_gpus[booking.micro_gpus] += sign
        self.weight += sign * fair_weight(booking.micro_gpus, booking.cpu_milli)


class Quota(NamedTuple):
    model: str | None  # None for the overall quota
    covers: Mask  # by kind
    limit: int
    used: int


class Ledger:
    def __init__(self, kinds: Kinds) -> None:
        self.projects: dict[int, ProjectFacts] = {}
        self.by_site = defaultdict[int, Balance](Balance)
        self.by_project = defaultdict[int, Balance](Balance)
        self._kinds = kinds
        self._now: float | None = None

    def add(self, booking: Booking) -> None:
        self._kinds.index(booking.class_ids)
        self.by_site[booking.site_id].add(booking)
        self.by_project[booking.project_id].add(booking)

    def remove(self, booking: Booking) -> None:
        self.by_site[booking.site_id].remove(booking)
        self.by_project[booking.project_id].remove(booking)

    def advance(self, now: float) -> None:
        """Let time pass, so that what is held now starts to count as past use."""
        if self._now is not None and now > self._now:
            kept = 0.5 ** ((now - self._now) / HALF_LIFE_S)
            for balance in self.by_project.values():
                balance.past_weight = balance.past_weight * kept + balance.weight * (1 - kept)
        self._now = now

    def share(self, project_id: int) -> float:
        """The project with the lowest goes next. Rounding lets near ties go by age."""
        balance = self.by_project[project_id]
        use = round(balance.weight + balance.past_weight, 3)
        return use / self.projects[project_id].weight

    def has_quota(self, project_id: int) -> bool:
        project = self.projects.get(project_id)
        return bool(project and (project.max_gpus is not None or project.model_quotas))

    def quotas(self, project_id: int, holds: Sequence[Hold] = ()) -> Iterator[Quota]:
        """What `holds` keep is counted as used."""
        project = self.projects[project_id]
        uses = [*self.by_project[project_id].micro_gpus_by_classes.items()]
        uses += [(hold.class_ids, hold.micro_gpus) for hold in holds]
        by_kind = [(self._kinds.index(class_ids), micro) for class_ids, micro in uses]
        if project.max_gpus is not None:
            everything = np.ones(len(self._kinds), bool)
            yield Quota(None, everything, project.max_gpus * MICRO, sum(m for _, m in by_kind))
        for model, most in project.model_quotas.items():
            covers = self._kinds.counting_as(model)
            yield Quota(model, covers, most * MICRO, sum(m for kind, m in by_kind if covers[kind]))
