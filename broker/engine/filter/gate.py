"""Stage one: what a site declares. A site that fails here is skipped whatever monitoring says."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from broker.engine.state.facts import SiteFacts
from broker.engine.state.fleet import Fleet
from broker.engine.state.places import Mask
from jobs.requirements.requirement import Requirement


def refusals(
    fleet: Fleet, site: SiteFacts, project_id: int, requirement: Requirement
) -> Iterator[str]:
    if requirement.sites and not _is_named(fleet, site, requirement.sites, requirement):
        yield "site_not_listed"
    if requirement.exclude_sites and _is_named(fleet, site, requirement.exclude_sites, requirement):
        yield "site_excluded"
    if requirement.gpus and not site.gpu_capable:
        yield "not_gpu_capable"
    if not requirement.gpus and site.gpu_only:
        yield "gpu_only"
    if site.project_ids and project_id not in site.project_ids:
        yield "project_not_allowed"
    project = fleet.ledger.projects.get(project_id)
    if project and project.trusted_site_ids and site.id not in project.trusted_site_ids:
        yield "site_not_trusted"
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
            passes[site.index] = not any(refusals(fleet, facts, project_id, requirement))
        return passes

    named = (requirement.sites, requirement.exclude_sites, requirement.site_ids)
    return fleet.cached(("gate", project_id, bool(requirement.gpus), named, were_all_online), judge)


def _is_named(fleet: Fleet, site: SiteFacts, names: tuple[str, ...], asked: Requirement) -> bool:
    """A name means the site that had it at submission, for as long as that site exists."""
    meant = fleet.cached(
        ("named", names, asked.site_ids),
        lambda: {name: key for name, key in asked.site_ids if name in names and key in fleet.sites},
    )
    return site.id in meant.values() or (site.name in names and site.name not in meant)
