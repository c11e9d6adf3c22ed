"""Prometheus metrics. Each is read from PostgreSQL, so any web process gives the same answer."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from django.conf import settings
from django.db.models import Count, Min, Q
from django.http import HttpResponse
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.views import APIView

from broker import timings
from broker.models import Timing
from core import heartbeats
from jobs import tallies
from jobs.models import Job
from sites import gpu_counts
from sites.models import Node, Site


class Metrics(APIView):
    schema = None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """A scraper can have a token of its own, which opens nothing else."""
        sent = request.headers.get("Authorization", "")
        if not (
            settings.METRICS_TOKEN
            and constant_time_compare(sent, f"Bearer {settings.METRICS_TOKEN}")
        ):
            super().initial(request, *args, **kwargs)
            if not getattr(request.user, "is_admin", False):
                raise PermissionDenied("only an administrator or the metrics token may do this")

    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(generate_latest(_Broker()), CONTENT_TYPE_LATEST)


class _Broker(Collector):
    def collect(self) -> Iterator[Metric]:
        yield _gpus()
        yield _gauge(
            "jobs", "Stored jobs.", ["state"], [([s], n) for s, n in tallies.counts(None).items()]
        )
        yield from _reports()
        parked = Job.objects.parked().count()
        yield _gauge("parked_jobs", "Waiting jobs that brokerage failed on.", [], [([], parked)])
        age = (timezone.now() - heartbeats.last_seen("worker")).total_seconds()
        yield _gauge("last_pass_age_seconds", "Since a worker's last timed pass.", [], [([], age)])
        yield _histogram("pass", "pass_seconds", "Time to plan and commit one batch of placements.")
        yield _histogram("placement", "time_to_placement_seconds", "From submission to assignment.")


def _gpus() -> Metric:
    names = dict(Site.objects.values_list("pk", "name"))
    values = [
        ([names.get(site_id, ""), model, state], counts[state])
        for (site_id, model), counts in gpu_counts.by_site_and_model(None).items()
        for state in gpu_counts.STATES
    ]
    return _gauge("gpus", "Devices.", ["site", "model", "state"], values)


def _reports() -> Iterator[Metric]:
    by_site = Node.objects.values_list("site__name").annotate(
        oldest=Min("reported_at"),
        silent=Count("pk", filter=Q(status__is_live=False)),
        quarantined=Count("pk", filter=~Q(quarantine_reason="")),
    )
    rows = [(name, (timezone.now() - at).total_seconds(), *more) for name, at, *more in by_site]
    columns = [
        ("oldest_report_age_seconds", "Since the least recent node reported."),
        ("silent_nodes", "Nodes whose report has expired."),
        ("quarantined_nodes", "Nodes in quarantine."),
    ]
    for column, (name, meaning) in enumerate(columns, 1):
        yield _gauge(name, meaning, ["site"], [([row[0]], row[column]) for row in rows])


def _gauge(
    name: str, meaning: str, labels: list[str], values: list[tuple[list[str], Any]]
) -> Metric:
    family = GaugeMetricFamily(f"gpubroker_{name}", meaning, labels=labels)
    for label_values, value in values:
        family.add_metric(label_values, value)
    return family


def _histogram(stored_name: str, name: str, meaning: str) -> Metric:
    stored = {each.bucket: each for each in Timing.objects.filter(name=stored_name)}
    edges = [*map(str, timings.BUCKETS_S[stored_name]), "+Inf"]
    counts = accumulate(stored[i].times if i in stored else 0 for i in range(len(edges)))
    total_s = sum(each.total_s for each in stored.values())
    return HistogramMetricFamily(
        f"gpubroker_{name}", meaning, list(zip(edges, counts, strict=True)), total_s
    )
