"""Where a job would go, or why it waits."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

Verdict = Literal["fits", "busy", "never"]


class Reason(Struct, omit_defaults=True):
    """`temporary` means that waiting will help. `nodes` names the first few of `node_count`."""

    code: str
    message: str
    temporary: bool
    wanted: str | None = None
    found: str | None = None
    gpus: int | None = None
    node_count: int | None = None
    nodes: list[str] = []
    alternative: int | None = None


class SiteVerdict(Struct):
    site: str
    verdict: Verdict
    reasons: list[Reason]


class Destination(Struct):
    site: str
    node: str | None
    gpus: list[str]
    alternative: int | None


class Explanation(Struct):
    """`fits`: it could start now. `busy`: waiting will help. `never`: nothing known can run it.

    `waiting_for` is `quota`, `capacity`, `hardware`, `dependency` or, for a parked job, `broker`.
    `job_state` is set for a job that no longer waits; the verdict is then what a new job like it
    would get.
    """

    verdict: Verdict
    summary: str
    sites: list[SiteVerdict]
    waiting_for: str | None = None
    destination: Destination | None = None
    position: int | None = None
    estimated_wait_s: int | None = None
    estimated_start: datetime | None = None
    held: Destination | None = None
    job_state: str | None = None

    def why_by_site(self) -> list[tuple[SiteVerdict, list[str]]]:
        """Each site with its reasons as lines of text. The chosen site comes first."""
        chosen, rows = self.destination, []
        for site in self.sites:
            lines = [
                ("" if each.alternative is None else f"choice {each.alternative + 1}: ")
                + each.message
                for each in site.reasons
            ]
            if chosen and site.site == chosen.site:
                lines.insert(0, f"chosen: {chosen.node or 'its batch system picks the node'}")
            rows.append((site, lines or ["has room too, but another site is a better fit"]))
        best, order = chosen and chosen.site, ("fits", "busy", "never")
        return sorted(rows, key=lambda row: (row[0].site != best, order.index(row[0].verdict)))
