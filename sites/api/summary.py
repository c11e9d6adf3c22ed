from datetime import datetime

from django.db.models import QuerySet
from django_filters import FilterSet
from msgspec.structs import asdict
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.lists import ByName
from core.api.schema import documented
from core.api.views import Endpoint
from gpubroker.hardware.classes import GpuClass
from sites.models import Site, Summary


class SummaryRow(GpuClass, frozen=True, kw_only=True):
    """At a batch site `idle` is unknown, and `busy` is what our jobs there have asked for."""

    site: str
    nodes: int
    gpus: int
    in_service: int
    idle: int | None
    busy: int
    observed_at: datetime


class SummaryFilters(FilterSet):  # type: ignore[misc]
    site = ByName("site")


class SummaryEndpoint(Endpoint[Summary]):
    filterset_class = SummaryFilters
    ordering = (
        "site_id gpu_class_id"  # the view's own grouping, so that a page reads only its sites
    )

    def get_queryset(self) -> QuerySet[Summary]:
        caller = self.caller
        rows = Summary.objects.filter(gpus__gt=0).prefetch_related("site", "gpu_class")
        return rows if caller.sees_every_site else rows.filter(site__in=caller.own_site_ids)

    @documented(gives=SummaryRow)
    def list(self, request: Request) -> Response:
        """One row per site and class of GPU, from the latest report of each live node."""
        return self.page(self.get_queryset(), _row)


def _row(summary: Summary) -> SummaryRow:
    return SummaryRow(
        **asdict(summary.gpu_class.value),
        site=summary.site.name,
        nodes=summary.nodes,
        gpus=summary.gpus,
        in_service=summary.in_service,
        idle=summary.free if summary.site.placement == Site.PlacementMode.DEVICE else None,
        busy=summary.busy,
        observed_at=summary.reported_at,
    )
