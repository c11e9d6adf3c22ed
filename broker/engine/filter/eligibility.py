"""Stage two: could this place run the job if it were empty? Waiting changes none of these."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from broker.engine.filter.capacity import quota_checks, site_cap_check
from broker.engine.filter.checks import Check, Rejections, cpus_text, gpus_text, narrow
from broker.engine.filter.gate import open_sites
from broker.engine.state.demand import Demand
from broker.engine.state.facts import MICRO, NodeFacts
from broker.engine.state.fleet import Fleet, SiteState
from broker.engine.state.places import Mask, Place, Rows
from jobs.requirements.predicate import Mismatch, mismatches
from jobs.requirements.requirement import ANY_GPU, GpuNeed


class Eligible(NamedTuple):
    nodes: Rows
    batch_sites: Rows


def eligible(fleet: Fleet, demand: Demand, rejections: Rejections | None = None) -> Eligible:
    table = fleet.table
    gated = open_sites(fleet, demand.project_id, demand.requirement)[table.site]
    nodes = narrow(np.flatnonzero(gated & table.is_node), _node_checks(fleet, demand), rejections)
    batch_checks = _batch_checks(fleet, demand, nodes, rejections)
    batch_sites = narrow(np.flatnonzero(gated & table.is_batch), batch_checks, rejections)
    nodes = nodes[~_batch_sites(fleet)[table.site[nodes]]]
    limits = list(_limit_checks(fleet, demand))
    return Eligible(narrow(nodes, limits, rejections), narrow(batch_sites, limits, rejections))


def _node_checks(fleet: Fleet, demand: Demand) -> Iterator[Check]:
    table = fleet.table
    yield _node_check(
        lambda rows: ~table.is_silent[rows],
        lambda node: Mismatch("silent", "a recent report", "", since=node.silent_since),
    )
    if demand.need:
        yield from _gpu_checks(fleet, demand.need)
    yield from _host_checks(fleet, demand)


def _host_checks(fleet: Fleet, demand: Demand) -> Iterator[Check]:
    table, requirement = fleet.table, demand.requirement
    if requirement.cpu_archs:
        yield _node_check(
            lambda rows: _has_cpu_arch(fleet, demand, rows),
            lambda node: Mismatch.of("cpu_arch", " or ".join(requirement.cpu_archs), node.cpu_arch),
        )
    if demand.cpu_milli:
        asked = bool(requirement.cpu_milli)  # a node that states no CPUs still takes the default
        yield _node_check(
            lambda rows: _has(table.cpu_milli[rows], demand.cpu_milli, must_be_known=asked),
            lambda node: Mismatch.of(
                "cpus",
                cpus_text(demand.cpu_milli),
                None if node.cpu_milli is None else cpus_text(node.cpu_milli),
            ),
        )
    if demand.memory_mib:
        yield _node_check(
            lambda rows: _has(table.memory_mib[rows], demand.memory_mib, must_be_known=True),
            lambda node: Mismatch.of(
                "memory",
                f"{demand.memory_mib} MiB",
                None if node.memory_mib is None else f"{node.memory_mib} MiB",
            ),
        )
    yield _node_check(
        lambda rows: table.closed_because[rows] == 0,
        lambda node: Mismatch(node.closed_because, "", node.closed_detail),
    )


def _gpu_checks(fleet: Fleet, need: GpuNeed) -> Iterator[Check]:
    table, serving, wanted = fleet.table, fleet.kinds.serving(need), gpus_text(need.count * MICRO)

    def wrong_class(place: Place) -> Iterator[Mismatch]:
        if not place.class_ids:
            yield Mismatch("no_gpus", wanted, "none")
        for class_id in place.class_ids:
            yield from mismatches(need, fleet.kinds.classes[class_id])

    def out_of_service(place: Place) -> Iterator[Mismatch]:
        causes = {
            gpu.withheld_because
            for gpu in (place.node.gpus if place.node else ())
            if gpu.class_id in place.class_ids and gpu not in place.gpus
        }
        found = f"{len(place.gpus)} in service, the rest {' or '.join(sorted(causes))}"
        yield Mismatch("gpus_out_of_service", wanted, found)

    # The requirement is judged against the classes that the summary view lists for each site.
    yield Check(lambda rows: serving[table.kind[rows]], wrong_class)
    yield Check(
        lambda rows: table.is_in_summary[rows], lambda place: [Mismatch("unlisted", "", "")]
    )
    yield Check(
        lambda rows: table.gpus[rows] >= need.count,
        lambda place: [Mismatch("gpu_count", wanted, gpus_text(table.gpus[place.row] * MICRO))],
    )
    yield Check(lambda rows: table.gpus_in_service[rows] >= need.count, out_of_service)


def _batch_checks(
    fleet: Fleet, demand: Demand, fitting_nodes: Rows, rejections: Rejections | None
) -> Iterator[Check]:
    """The batch system picks the node, so nothing that it might pick may be wrong."""
    table, need = fleet.table, demand.need
    seen = table.is_node & ~table.is_silent
    monitored = _sites_among(fleet, table.site[seen & table.gpus_known if need else seen])
    if (need and need.spec != ANY_GPU) or demand.requirement.cpu_archs:
        yield Check(
            lambda rows: monitored[table.site[rows]],
            lambda place: [Mismatch("no_monitoring", "", "")],
        )
    # Where nodes have described only their hosts, those must do.
    hosts = np.flatnonzero(seen & ~monitored[table.site] & _batch_sites(fleet)[table.site])
    fitting_hosts = narrow(hosts, _host_checks(fleet, demand), rejections)
    has_a_node = _sites_among(fleet, table.site[np.append(fitting_nodes, fitting_hosts)])
    has_a_node |= ~_sites_among(fleet, table.site[seen])
    yield Check(lambda rows: has_a_node[table.site[rows]], lambda place: ())  # its nodes say why
    if need:
        serving = fleet.kinds.serving(need)
        yield Check(
            lambda rows: serving[table.kind[rows]] | ~monitored[table.site[rows]], _mixed_site
        )
    if demand.requirement.cpu_archs:
        targets = np.flatnonzero(seen & (table.gpus > 0) if need else seen)
        mixed = _sites_among(fleet, table.site[targets[~_has_cpu_arch(fleet, demand, targets)]])
        yield Check(lambda rows: ~mixed[table.site[rows]], _mixed_site)


def _limit_checks(fleet: Fleet, demand: Demand) -> Iterator[Check]:
    if runtimes := demand.requirement.runtimes:
        runs_it = fleet.cached(runtimes, lambda: _running_any(fleet, runtimes))
        yield Check(
            lambda rows: runs_it[rows],
            lambda place: [Mismatch("container_runtime", " or ".join(runtimes), "none of them")],
        )
    if demand.is_share:
        shares = _sites_where(fleet, "shares", lambda s: s.facts.sharing and not s.facts.is_batch)
        yield Check(
            lambda rows: shares[fleet.table.site[rows]],
            lambda place: [Mismatch("no_sharing", "part of a GPU", "whole GPUs only")],
        )
    if demand.count:
        yield site_cap_check(fleet, demand, fleet.site_cap)
        quotas = fleet.ledger.quotas(demand.project_id)
        yield from quota_checks(fleet, demand, [quota._replace(used=0) for quota in quotas])


def _node_check(passes: Callable[[Rows], Mask], why_not: Callable[[NodeFacts], Mismatch]) -> Check:
    return Check(passes, lambda place: [why_not(place.node)] if place.node else [])


def _mixed_site(place: Place) -> list[Mismatch]:
    return [Mismatch("mixed_site", "every node to fit", "some that do not")]


def _has(amounts: np.ndarray, wanted: int, *, must_be_known: bool) -> Mask:
    enough: Mask = amounts >= wanted
    return enough & np.isfinite(amounts) if must_be_known else enough


def _has_cpu_arch(fleet: Fleet, demand: Demand, rows: Rows) -> Mask:
    fits = np.array([name in demand.requirement.cpu_archs for name in fleet.table.codes])
    return fits[fleet.table.cpu_arch[rows]]


def _running_any(fleet: Fleet, runtimes: tuple[str, ...]) -> Mask:
    runs = np.zeros(len(fleet.table.site), bool)
    for row, place in fleet.table.places.items():
        at_site = ("apptainer",) * fleet.sites[place.site_id].facts.has_apptainer
        runs[row] = any(
            name in runtimes for name in (place.node.runtimes if place.node else at_site)
        )
    return runs


def _sites_among(fleet: Fleet, site_indexes: Rows) -> Mask:
    among = np.zeros(len(fleet.site_cap), bool)
    among[site_indexes] = True
    return among


def _batch_sites(fleet: Fleet) -> Mask:
    return _sites_where(fleet, "batch", lambda site: site.facts.is_batch)


def _sites_where(fleet: Fleet, name: str, holds: Callable[[SiteState], bool]) -> Mask:
    def judge() -> Mask:
        indexes = [site.index for site in fleet.sites.values() if holds(site)]
        return _sites_among(fleet, np.array(indexes, np.intp))

    return fleet.cached(name, judge)
