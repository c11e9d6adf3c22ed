"""The summary view added up by site and model, for the front page and the metrics."""

from collections import Counter, defaultdict
from collections.abc import Collection

from sites.models import StoredClass, Summary

STATES = ("free", "busy", "out_of_service")


def by_site_and_model(site_ids: Collection[int] | None) -> dict[tuple[int, str], Counter[str]]:
    summary = (
        Summary.objects.all() if site_ids is None else Summary.objects.filter(site__in=site_ids)
    )
    rows = summary.values_list("site", "gpu_class", *STATES)
    classes = StoredClass.objects.in_bulk({row[1] for row in rows})
    found = defaultdict[tuple[int, str], Counter[str]](Counter)
    for site_id, class_id, *counts in rows:
        found[site_id, classes[class_id].value.title].update(dict(zip(STATES, counts, strict=True)))
    return found
