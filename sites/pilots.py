"""Finds the sites that a PanDA pilot's report is about, and stores it there.

Only the node report names the queue. A GPU report that comes first is kept for each queue of its
facility until then.
"""

import msgspec
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from msgspec.structs import replace
from rest_framework.exceptions import PermissionDenied

from core import sql
from core.callers import Caller
from core.journal import BROKER
from gpubroker.errors import InvalidInput, quoted
from gpubroker.formats.pilot import PilotReport
from gpubroker.hardware.report import NodeReport
from sites.actions import remove_node
from sites.models import Node, PilotHost, Site
from sites.monitoring import store_reports

_HOST_ORIGIN, _GPU_ORIGIN = "pilot", "pilot-gpu"


@transaction.atomic
def store_host_report(pilot: PilotReport, caller: Caller) -> list[Site]:
    hosts = _lock_host(pilot)
    queue = Site.objects.filter(name=pilot.queue or "")
    [site] = _own(queue or Site.objects.filter(name=pilot.facility), pilot, caller)
    store_reports(site, [pilot.report], _HOST_ORIGIN)

    host, _ = hosts.get_or_create(site=site, facility=pilot.facility, node_name=pilot.report.node)
    if not host.confirmed:
        hosts.filter(pk=host.pk).update(confirmed=True)
        for other in hosts.exclude(gpu_report=""):
            if caller.speaks_for(other.site_id):
                gpus = msgspec.json.decode(other.gpu_report, type=NodeReport)
                store_reports(site, [gpus], _GPU_ORIGIN)
                if not other.confirmed:
                    _take_back_guess(other)
    return [site]


@transaction.atomic
def store_gpu_report(pilot: PilotReport, caller: Caller) -> list[Site]:
    """Returns the sites that took it, which are none while the queue is unknown."""
    hosts = _lock_host(pilot)
    confirmed = set(hosts.filter(confirmed=True).values_list("site", flat=True))
    possible = Q(pk__in=confirmed) | Q(facility=pilot.facility) | Q(name=pilot.facility)
    sites = _own(Site.objects.filter(possible), pilot, caller)
    report = replace(pilot.report, observed_at=timezone.now())
    for site in sites:
        PilotHost.objects.update_or_create(
            {"gpu_report": sql.as_json(report)},
            site=site,
            facility=pilot.facility,
            node_name=report.node,
        )
    takers = [s for s in sites if (s.pk in confirmed if confirmed else s.name == pilot.facility)]
    for site in takers:
        store_reports(site, [report], _GPU_ORIGIN)
    return takers


def _lock_host(pilot: PilotReport) -> QuerySet[PilotHost]:
    host = f"{pilot.facility}/{pilot.report.node}"
    sql.run("SELECT pg_advisory_xact_lock(hashtextextended(%(host)s, 0))", host=host)
    return PilotHost.objects.filter(facility=pilot.facility, node_name=pilot.report.node)


def _own(sites: QuerySet[Site], pilot: PilotReport, caller: Caller) -> list[Site]:
    if own := [site for site in sites if caller.speaks_for(site.pk)]:
        return own
    if not caller.is_admin:
        raise PermissionDenied("this token may not report for that site")
    names = " or ".join(quoted(name) for name in (pilot.queue, pilot.facility) if name)
    raise InvalidInput(f"there is no site {names}; create it, or import it from CRIC", "site")


def _take_back_guess(host: PilotHost) -> None:
    """With no queue known, the GPUs went to the site that has the facility's name."""
    for node in Node.objects.filter(site=host.site_id, name=host.node_name):
        if not node.reports.exclude(origin=_GPU_ORIGIN).exists():
            remove_node(node, BROKER._replace(reason="its pilot named another queue"))
