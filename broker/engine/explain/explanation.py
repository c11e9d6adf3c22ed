"""Why a job waits, site by site, from the checks that would place it."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from msgspec.structs import replace

from broker.engine.explain import wording
from broker.engine.explain.reasons import Finding, Findings
from broker.engine.filter.backfill import standing_against
from broker.engine.filter.checks import Rejections
from broker.engine.filter.gate import open_sites, refusals
from broker.engine.filter.search import Search, demands_of
from broker.engine.order.position import ahead_of
from broker.engine.place.forecast import start_time
from broker.engine.scheduler import Scheduler
from broker.engine.state.demand import Demand
from broker.engine.state.facts import SiteFacts, WaitingJob
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Rows
from gpubroker.protocol.explanations import Destination, Explanation, SiteVerdict, Verdict
from jobs.requirements.predicate import Mismatch

_MOST_FORECAST = 1000  # jobs ahead; beyond that an estimate would be a guess


def explain(
    scheduler: Scheduler,
    job: WaitingJob,
    now: float,
    site_ids: Collection[int] | None = None,
    *,
    waits: bool = True,
) -> Explanation:
    """With `site_ids`, as if those were the only sites. Only a job that `waits` has an outlook."""
    fleet = scheduler.fleet
    shown = [site for key, site in fleet.sites.items() if site_ids is None or key in site_ids]
    if site_ids is not None:
        hidden = {f"#{key}": key for key in fleet.sites if key not in site_ids}  # no site's name
        asked = job.requirement
        excluded, ids = (*asked.exclude_sites, *hidden), (*asked.site_ids, *hidden.items())
        job = replace(job, requirement=replace(asked, exclude_sites=excluded, site_ids=ids))
    against = standing_against(scheduler.holds.values(), job, now)

    findings, choices = Findings(fleet, now), []
    has_room = np.zeros(len(fleet.site_cap), bool)
    could_have = has_room.copy()
    for position, demand in enumerate(demands := demands_of(fleet, job)):
        lasting: Rejections = []
        passing: Rejections = []
        search = Search(fleet, demand, lasting)
        rows = np.concatenate(search.allowed(job, lasting))
        could_have[fleet.table.site[rows]] = True
        for roomy in search.with_room(job, against, passing):
            has_room[fleet.table.site[roomy]] = True
        choices.append((demand, rows))
        alternative = position if len(demands) > 1 else None
        findings.add(lasting, alternative, temporary=False)
        findings.add(passing, alternative, temporary=True)

    sites, main_causes = [], []
    for site in sorted(shown, key=lambda site: site.facts.name):
        if has_room[site.index]:
            sites.append(SiteVerdict(site.facts.name, "fits", []))
            continue
        found = _at_site(fleet, site.facts, job, findings, bool(could_have[site.index]))
        reasons = [finding.as_reason(site.facts.name) for finding in found]
        sites.append(
            SiteVerdict(site.facts.name, "busy" if could_have[site.index] else "never", reasons)
        )
        main_causes.append(found[0])

    verdict: Verdict = "fits" if has_room.any() else "busy" if could_have.any() else "never"
    explanation = Explanation(verdict, _summary(sites, main_causes), sites)
    if verdict == "fits":
        explanation.destination = _destination(scheduler, job, now)
    elif verdict == "busy" and waits:
        _add_outlook(explanation, scheduler, job, choices, now)
    if verdict != "fits" and waits:
        explanation.waiting_for = _waiting_for(sites, verdict)
    return explanation


def _at_site(
    fleet: Fleet, site: SiteFacts, job: WaitingJob, findings: Findings, is_busy: bool
) -> list[Finding]:
    if codes := list(refusals(fleet, site, job.project_id, job.requirement)):
        return [Finding(Mismatch(code, "", "")) for code in codes]
    found = findings.at(site.id)
    if site.is_batch and is_busy:
        found = [finding for finding in found if not finding.nodes]
    return found or [Finding(Mismatch("no_nodes", "", ""))]


def _summary(sites: list[SiteVerdict], main_causes: list[Finding]) -> str:
    if not sites:
        return "there are no sites yet"
    verdicts = Counter(site.verdict for site in sites)
    of_all = f"of {len(sites)} site" + "s" * (len(sites) > 1)
    if verdicts["fits"]:
        lead = f"{verdicts['fits']} {of_all} can start it now"
    elif verdicts["busy"]:
        lead = f"{verdicts['busy']} {of_all} could run it, but not yet"
    else:
        lead = f"none {of_all} fits"
    causes = Counter((not each.temporary, wording.phrase(each.mismatch)) for each in main_causes)
    ordered = sorted(causes, key=lambda cause: (cause[0], -causes[cause], cause[1]))
    counted = ", ".join(wording.about(causes[c], f"{causes[c]}", c[1]) for c in ordered)
    return f"{lead}{';' if verdicts['fits'] else ':'} {counted}" if counted else lead


def _waiting_for(
    sites: list[SiteVerdict], verdict: Verdict
) -> Literal["quota", "capacity", "hardware"]:
    codes = {reason.code for site in sites for reason in site.reasons if reason.temporary}
    if verdict == "busy":
        return "quota" if codes == {"quota"} else "capacity"
    over_quota = any(reason.code == "quota" for site in sites for reason in site.reasons)
    return "quota" if over_quota else "hardware"


def _destination(scheduler: Scheduler, job: WaitingJob, now: float) -> Destination:
    choice = scheduler.choose(job, now)
    assert choice
    return Destination(
        site=scheduler.fleet.sites[choice.place.site_id].facts.name,
        node=choice.place.node_name,
        gpus=[gpu.device_id for gpu in choice.devices],
        alternative=choice.alternative if job.requirement.gpus else None,
    )


def _add_outlook(
    explanation: Explanation,
    scheduler: Scheduler,
    job: WaitingJob,
    choices: list[tuple[Demand, Rows]],
    now: float,
) -> None:
    fleet = scheduler.fleet
    ahead = ahead_of(fleet, scheduler.queue, job, np.concatenate([rows for _, rows in choices]))
    explanation.position = ahead.how_many + 1
    start = None
    hold = scheduler.holds.get(job.id)
    site = fleet.sites.get(hold.site_id or 0) if hold else None
    if hold and site and open_sites(fleet, job.project_id, job.requirement)[site.index]:
        node = fleet.nodes.get(hold.node_id or 0)
        explanation.held = Destination(site.facts.name, node.name if node else None, [], None)
        explanation.summary += f"; {node.name if node else site.facts.name} is held for it"
        start = None if hold.starts_by is None else max(hold.starts_by, now)
    if start is None and ahead.how_many <= _MOST_FORECAST:
        against = standing_against(scheduler.holds.values(), job, now)
        start = start_time(fleet, choices, list(ahead.jobs), against, now)
    outlook = "start time unknown"
    if start is not None and start > now:  # else what is in the way is overdue, or is a hold
        explanation.estimated_wait_s = round(start - now)
        explanation.estimated_start = datetime.fromtimestamp(round(min(start, 2**36)), UTC)
        outlook = f"expected to start in about {wording.duration(start - now)}"
    explanation.summary += f"; position {explanation.position}, {outlook}"
