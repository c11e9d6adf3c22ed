"""Folds the rows that failed each check into a few reasons for each site."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from broker.engine.explain import wording
from broker.engine.filter.checks import Rejections
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Place, Rows
from gpubroker.protocol.explanations import Reason
from jobs.requirements.predicate import Mismatch

_NODES_NAMED = 3


@dataclass
class Finding:
    mismatch: Mismatch
    temporary: bool = False
    alternative: int | None = None
    closeness: tuple[int, int] = (0, 0)  # the higher, the nearer the job came to running there
    gpus: int = 0
    node_count: int = 0
    nodes: list[str] = field(default_factory=list)

    def as_reason(self, site_name: str) -> Reason:
        count = max(self.node_count, 1)
        subject = f"{count} nodes" if count > 1 else self.nodes[0] if self.nodes else site_name
        return Reason(
            code=self.mismatch.code,
            message=wording.sentence(count, subject, self.mismatch),
            temporary=self.temporary,
            wanted=self.mismatch.wanted or None,
            found=self.mismatch.found or None,
            gpus=self.gpus or None,
            node_count=self.node_count or None,
            nodes=self.nodes,
            alternative=self.alternative,
        )


class Findings:
    def __init__(self, fleet: Fleet, now: float) -> None:
        self._fleet, self._now = fleet, now
        self._by_site = defaultdict[int, dict[object, Finding]](dict)

    def at(self, site_id: int) -> list[Finding]:
        """Nearest miss first."""
        found = self._by_site[site_id].values()
        return sorted(found, key=lambda each: (each.temporary, each.closeness), reverse=True)

    def add(self, rejections: Rejections, alternative: int | None, *, temporary: bool) -> None:
        table = self._fleet.table
        for stage, (check, rejected) in enumerate(rejections):
            for rows, gpus in self._alike(rejected):
                places = [table.places[row] for row in rows[:_NODES_NAMED]]
                mismatches = list(check.why_not(places[0]))
                for mismatch in map(self._dated, mismatches):
                    finding = self._by_site[places[0].site_id].setdefault(
                        (mismatch, temporary, alternative),
                        Finding(mismatch, temporary, alternative, (stage, -len(mismatches))),
                    )
                    _count(finding, places, len(rows), gpus)

    def _alike(self, rows: Rows) -> Iterator[tuple[list[int], int]]:
        """Groups of rows that fail for the same reason, with their GPUs, the emptiest row first.

        Only that row is asked why. So `keys` must hold each column that can change the answer.
        """
        if not len(rows):
            return
        table = self._fleet.table
        keys = np.stack(
            [
                table.has_outside_use[rows],
                np.isinf(table.cpu_milli[rows]),
                np.isinf(table.memory_mib[rows]),
                table.closed_because[rows],
                table.cpu_arch[rows],
                table.kind[rows],
                table.site[rows],
            ]
        )
        order = np.lexsort([-table.gpus[rows], -table.free_gpus[rows], *keys])
        starts = np.flatnonzero(np.diff(keys[:, order], prepend=-1).any(axis=0)).tolist()
        in_order, gpus = rows[order].tolist(), np.add.reduceat(table.gpus[rows[order]], starts)
        for (start, end), total in zip(pairwise([*starts, len(rows)]), gpus.tolist(), strict=True):
            yield in_order[start:end], int(total)

    def _dated(self, mismatch: Mismatch) -> Mismatch:
        if mismatch.since is None:
            return mismatch
        age = wording.duration(self._now - mismatch.since)
        return mismatch._replace(found=f"its last report is {age} old", since=None)


def _count(finding: Finding, examples: list[Place], rows: int, gpus: int) -> None:
    if names := [place.node.name for place in examples if place.node]:
        finding.node_count += rows - len(set(names) & set(finding.nodes))
        finding.gpus += gpus
        finding.nodes = list(dict.fromkeys(finding.nodes + names))[:_NODES_NAMED]
