"""Stage one: what a site declares. A site that fails here is skipped whatever monitoring says."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from broker.engine.state.facts import SiteFacts
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Mask
from jobs.requirements.requirement import Requirement


def refusals(site: SiteFacts, project_id: int, requirement: Requirement) -> Iterator[str]:
    if requirement.sites and site.name not in requirement.sites:
        yield "site_not_listed"
    if site.name in requirement.exclude_sites:
        yield "site_excluded"
    if requirement.gpus and not site.gpu_capable:
        yield "not_gpu_capable"
    if not requirement.gpus and site.gpu_only:
        yield "gpu_only"
    if site.project_ids and project_id not in site.project_ids:
        yield "project_not_allowed"
    if site.state != "online":
        yield f"site_{site.state}"


def open_sites(
    fleet: Fleet, project_id: int, requirement: Requirement, *, were_all_online: bool = False
) -> Mask:
    """By site index."""

    def judge() -> Mask:
        passes = np.zeros(len(fleet.site_cap), bool)
        for site in fleet.sites.values():
            facts = replace(site.facts, state="online") if were_all_online else site.facts
            passes[site.index] = not any(refusals(facts, project_id, requirement))
        return passes

    asked = (project_id, bool(requirement.gpus), requirement.sites, requirement.exclude_sites)
    return fleet.cached(("gate", asked, were_all_online), judge)
