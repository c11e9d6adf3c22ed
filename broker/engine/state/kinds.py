"""A kind is the set of classes that a job in some place could land on.

A node's row has one class or none, and a batch site has all that its summary lists. Each need is
judged once per kind, however many jobs and nodes there are.
"""

from collections.abc import Callable, Hashable

import numpy as np

from broker.engine.state.places import Mask
from gpubroker.hardware.classes import GpuClass
from jobs.requirements.model_names import is_model
from jobs.requirements.predicate import mismatches
from jobs.requirements.requirement import GpuNeed

_MOST_REMEMBERED = 20_000


class Kinds:
    def __init__(self) -> None:
        self.classes: dict[int, GpuClass] = {}
        self.vram_mib = np.ones(0)
        self._members: list[list[GpuClass]] = []
        self._indexes: dict[tuple[int, ...], int] = {}
        self._verdicts: dict[Hashable, Mask] = {}

    def __len__(self) -> int:
        return len(self._members)

    def index(self, class_ids: tuple[int, ...]) -> int:
        if class_ids not in self._indexes:
            self._indexes[class_ids] = len(self._members)
            members = [self.classes[class_id] for class_id in class_ids]
            self._members.append(members)
            smallest = min((each.vram_mib or 1 for each in members), default=1)
            self.vram_mib = np.append(self.vram_mib, smallest)
        return self._indexes[class_ids]

    def name(self, class_ids: tuple[int, ...]) -> str:
        names = sorted({self.classes[class_id].name for class_id in class_ids})
        return " or ".join(names) or GpuClass().name

    def serving(self, need: GpuNeed) -> Mask:
        """By kind: there is a class, and every class meets the need."""
        return self._judged(
            need, lambda gpus: bool(gpus) and not any(next(mismatches(need, g), None) for g in gpus)
        )

    def counting_as(self, model: str) -> Mask:
        """By kind: a job there could be on this model."""
        return self._judged(model, lambda gpus: any(is_model(model, gpu) for gpu in gpus))

    def _judged(self, question: Hashable, judge: Callable[[list[GpuClass]], bool]) -> Mask:
        known = self._verdicts.get(question, _NONE)
        if len(known) < len(self._members):
            if len(self._verdicts) > _MOST_REMEMBERED:
                self._verdicts.clear()
            fresh = [judge(members) for members in self._members[len(known) :]]
            known = self._verdicts[question] = np.append(known, fresh)
        return known


_NONE: Mask = np.zeros(0, bool)
