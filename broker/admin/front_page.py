import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta

import msgspec
from django.db.models import Max, Sum
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from broker.admin.attention import attention
from broker.admin.panels import Panel, address, ago, bar, joined, link, page
from broker.admin.scope import site_ids_of
from broker.engine.explain.backlog import BacklogGroup
from broker.models import Backlog, Sample
from broker.observations import GROUPS_SHOWN
from jobs import tallies
from jobs.models import Job
from sites.gpu_counts import STATES, by_site_and_model
from sites.models import Site

Counts = Counter[str]  # GPUs by state

_CHARTED = timedelta(days=1)
_MOST_ROWS = 15
_CHART_OPTIONS = {
    "animation": False,
    "maintainAspectRatio": False,
    "interaction": {"mode": "index", "intersect": False},
    "scales": {
        "y": {"beginAtZero": True, "ticks": {"precision": 0}},
        "x": {"ticks": {"maxTicksLimit": 7}},
    },
}


def front_page(request: HttpRequest) -> HttpResponse:
    site_ids = site_ids_of(request)
    counts = by_site_and_model(site_ids)
    waiting = tallies.counts(None)["pending"]
    figures = [
        *((f"GPUs {s.replace('_', ' ')}", sum(c[s] for c in counts.values())) for s in STATES),
        ("Jobs waiting, at any site", waiting),
    ]
    shown = [
        attention(site_ids),
        *_gpu_tables(counts),
        *_charts(site_ids),
        _backlog(waiting, site_ids),
    ]
    buttons = [] if Site.objects.exists() else [("Add the first site", address(Site) + "add/")]
    return page(
        request,
        "Overview",
        figures=[(k, f"{n:,}") for k, n in figures],
        panels=shown,
        buttons=buttons,
    )


def _gpu_tables(counts: dict[tuple[int, str], Counts]) -> Iterator[Panel]:
    by_model, by_site = defaultdict[str, Counts](Counts), defaultdict[int, Counts](Counts)
    models_at = defaultdict[int, list[str]](list)
    for (site_id, model), each in sorted(counts.items(), key=lambda item: -item[1].total()):
        by_model[model].update(each)
        by_site[site_id].update(each)
        models_at[site_id].append(f"{each.total():,} x {model}")
    names = dict(Site.objects.filter(pk__in=list(by_site)).values_list("pk", "name"))

    def site_cell(site_id: int) -> object:
        models = ", ".join(models_at[site_id][:3]) + ", ..." * (len(models_at[site_id]) > 3)
        return joined([link(address(Site, site_id), names.get(site_id)), models], " ")

    yield _gpu_table("model", by_model, str)
    yield _gpu_table("site", by_site, site_cell)


def _gpu_table[K](
    noun: str, counts: Mapping[K, Counts], first_cell: Callable[[K], object]
) -> Panel:
    largest = sorted(counts.items(), key=lambda item: -item[1].total())[:_MOST_ROWS]
    rows = [
        [
            first_cell(key),
            bar({"good": c["free"], "busy": c["busy"], "bad": c["out_of_service"]}, c.total()),
            *(f"{c[state]:,}" for state in STATES),
        ]
        for key, c in largest
    ]
    note = f"The {_MOST_ROWS} largest of {len(counts)}." if len(counts) > _MOST_ROWS else ""
    headings = [noun.capitalize(), "", "Free", "Busy", "Out"]
    return Panel(f"GPUs by {noun}", headings, rows, "No node has reported a GPU.", note, half=True)


def _charts(site_ids: Collection[int] | None) -> Iterator[Panel]:
    recent = Sample.objects.filter(at__gt=timezone.now() - _CHARTED)
    own = recent.filter(site_id=None) if site_ids is None else recent.filter(site_id__in=site_ids)
    points = list(
        own.values_list("at").annotate(Sum("gpus"), Sum("booked"), Max("waiting")).order_by("at")
    )
    lines = {
        "GPU use": [("Booked", 2, "#f59e0b"), ("Reported", 1, "#9ca3af")],
        "Queue length": [("Waiting jobs", 3, "#9333ea")],
    }
    for title, series in lines.items():
        style = {"borderWidth": 2, "pointRadius": 0 if len(points) > 12 else 3}
        datasets = [
            {
                "label": label,
                "data": [round(p[column], 1) for p in points],
                "borderColor": colour,
                "backgroundColor": colour,
            }
            | style
            for label, column, colour in series
        ]
        data = {"labels": [f"{point[0]:%H:%M}" for point in points], "datasets": datasets}
        chart = {"data": json.dumps(data), "options": json.dumps(_CHART_OPTIONS)} if points else {}
        yield Panel(
            f"{title}, last 24 hours (UTC)",
            if_empty="Nothing is sampled yet.",
            chart=chart,
            half=True,
        )


def _backlog(waiting: int, site_ids: frozenset[int] | None) -> Panel:
    stored = Backlog.objects.first()
    groups = msgspec.convert(stored.groups, list[BacklogGroup]) if stored and waiting else []
    if site_ids is not None:
        groups = [group for group in groups if site_ids.intersection(group.site_ids)]
    del groups[GROUPS_SHOWN:]
    rows = [
        [
            f"{group.jobs:,}",
            link(address(Job, group.first_job_id), group.asks_for)
            if site_ids is None
            else group.asks_for,
            group.waiting_for,
            ago(datetime.fromtimestamp(group.since, UTC)),
        ]
        for group in groups
    ]
    rest = " in smaller or newer groups" + ("" if site_ids is None else ", or for other sites")
    others = waiting - sum(group.jobs for group in groups)
    note = f"Not listed: {others:,}{rest}." if others > 0 else ""
    headings = ["Jobs", "Ask for", "Wait for", "First submitted"]
    if_empty = "" if waiting else "No job is waiting."
    return Panel("What the waiting jobs are waiting for", headings, rows, if_empty, note)
