"""What the workers note down for the admin's front page."""

import msgspec

from broker.brokerage.cache import borrowed
from broker.engine.explain.backlog import largest_groups
from broker.engine.state.facts import MICRO
from broker.models import Backlog
from core import sql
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
        fleet = cache.scheduler.fleet
        rows = [
            {
                "site_id": site_id,
                "gpus": sum(site.summary.values()),
                "booked": fleet.ledger.by_site[site_id].micro_gpus / MICRO,
            }
            for site_id, site in fleet.sites.items()
        ]
    sql.run(
        """INSERT INTO broker_sample (at, site_id, gpus, booked, waiting)
           SELECT date_bin(make_interval(secs => %(every)s), now(), 'epoch'), site_id,
               coalesce(sum(gpus), 0), coalesce(sum(booked), 0), %(waiting)s
           FROM json_populate_recordset(NULL::broker_sample, %(rows)s) GROUP BY ROLLUP (site_id)
           ON CONFLICT (site_id, at) DO UPDATE
           SET gpus = excluded.gpus, booked = excluded.booked, waiting = excluded.waiting""",
        rows=sql.as_json(rows),
        every=SAMPLED_EVERY_S,
        waiting=tallies.counts(None)["pending"],
    )
