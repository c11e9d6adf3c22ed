"""What the waiting jobs are waiting for, in brief. `explain` has the detail for one of them."""

import heapq
from collections import defaultdict

import numpy as np
from msgspec import Struct

from broker.engine.filter.checks import narrow
from broker.engine.filter.gate import open_sites
from broker.engine.filter.search import searches_for
from broker.engine.order.queue import JobClass, Queue
from broker.engine.state.facts import WaitingJob
from broker.engine.state.fleet import Fleet
from jobs.requirements.wording import in_words

_LOOKED_AT, _MOST_GROUPS = 2000, 200


class BacklogGroup(Struct):
    asks_for: str
    jobs: int
    waiting_for: str
    first_job_id: int
    since: float
    site_ids: list[int]  # those for which it is among the largest


def largest_groups(fleet: Fleet, queue: Queue, most: int) -> list[BacklogGroup]:
    """The `most` largest of all, and then those among the `most` largest for some site."""
    alike = defaultdict[object, list[JobClass]](list)
    for job_class in queue.job_classes:
        alike[job_class.first.project_id, job_class.first.requirement].append(job_class)
    sized = (
        (sum(len(job_class.ranks) for job_class in job_classes), job_classes)
        for job_classes in alike.values()
    )
    site_id_at = {site.index: site_id for site_id, site in fleet.sites.items()}
    wanting = np.full(len(fleet.site_cap), most)
    groups: list[BacklogGroup] = []
    for jobs, job_classes in heapq.nlargest(_LOOKED_AT, sized, key=lambda pair: pair[0]):
        first = min((job_class.first for job_class in job_classes), key=lambda job: job.id)
        could_go = open_sites(fleet, first.project_id, first.requirement, were_all_online=True)
        indexes = np.flatnonzero(could_go & (wanting > 0))
        wanting[indexes] -= 1
        if len(indexes) or len(groups) < most:
            site_ids = [site_id_at[index] for index in indexes.tolist()]
            asks_for, cause = in_words(first.requirement), _cause(fleet, first)
            groups.append(BacklogGroup(asks_for, jobs, cause, first.id, first.since, site_ids))
        if len(groups) == _MOST_GROUPS:
            break
    return groups


def _cause(fleet: Fleet, job: WaitingJob) -> str:
    searches = [search for search in searches_for(fleet, job) if len(search.rows)]
    if not searches:
        return "hardware, or a higher cap"
    if any(len(narrow(search.rows, search.quota_checks())) for search in searches):
        return "capacity"
    return "quota"
