"""What the workers note down for the admin's front page."""

from datetime import UTC, datetime

import msgspec

from broker.brokerage.cache import borrowed
from broker.engine.explain.backlog import largest_groups
from broker.engine.state.facts import MICRO
from broker.models import Backlog, Sample
from jobs import tallies

SAMPLED_EVERY_S = 300
GROUPS_SHOWN = 12


def note_backlog() -> None:
    with borrowed() as cache:
        cache.refresh()
        groups = largest_groups(cache.scheduler.fleet, cache.scheduler.queue, GROUPS_SHOWN)
    Backlog(pk=1, groups=msgspec.to_builtins(groups)).save()


def take_sample() -> None:
    """One row for each site, and one without a site for the whole fleet and the queue."""
    with borrowed() as cache:
        cache.refresh()
        fleet, now = cache.scheduler.fleet, cache.log.now
        used = fleet.ledger.by_site
        samples = [
            Sample(
                site_id=key, gpus=sum(site.summary.values()), booked=used[key].micro_gpus / MICRO
            )
            for key, site in fleet.sites.items()
        ]
    whole = Sample(gpus=sum(s.gpus for s in samples), booked=sum(s.booked for s in samples))
    at = datetime.fromtimestamp(now - now % SAMPLED_EVERY_S, UTC)
    waiting = tallies.counts(None)["pending"]
    for sample in (*samples, whole):
        sample.at, sample.waiting = at, waiting
    Sample.objects.bulk_create(
        [*samples, whole],
        update_conflicts=True,
        unique_fields=["site_id", "at"],
        update_fields=["gpus", "booked", "waiting"],
    )
