"""Reads the engine's facts from PostgreSQL. `ids=None` means every row that matters."""

from collections.abc import Collection

import msgspec
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import OuterRef, Q
from msgspec import Struct

from broker.engine.place import workload
from broker.engine.state.facts import (
    CPU_MILLI_PER_GPU,
    MICRO,
    Booking,
    Hold,
    NodeFacts,
    ProjectFacts,
    SiteFacts,
    WaitingJob,
)
from broker.engine.state.ledger import HALF_LIFE_S
from broker.models import StoredHold
from core import sql
from gpubroker.hardware.classes import GpuClass
from jobs.models import Admission, Attempt, Project
from jobs.requirements.requirement import from_stored
from sites.models import Site, StoredClass, Summary

Ids = Collection[int] | None


class NodeRow(Struct):
    changes_at: float | None  # when time alone will change its facts
    facts: NodeFacts


class QueueRow(Struct, gc=False):
    id: int
    project_id: int
    is_waiting: bool
    requirement: str
    priority: int
    walltime_s: int | None
    since: float
    setbacks: list[tuple[int, int | None, str]] | None  # site, node and how the attempt ended

    def as_waiting(self) -> WaitingJob:
        job = WaitingJob(
            self.id,
            self.project_id,
            from_stored(self.requirement),
            self.priority,
            self.walltime_s,
            self.since,
        )
        if not self.setbacks:
            return job
        unstarted = [each for each in self.setbacks if each[2] == Attempt.State.START_FAILED]
        return msgspec.structs.replace(
            job,
            went_wrong_at=frozenset(each[:2] for each in self.setbacks),
            could_not_start_at=frozenset(each[:2] for each in unstarted),
        )


def projects(ids: Collection[int]) -> list[ProjectFacts]:
    trusted = Site.objects.filter(trusted_by=OuterRef("pk")).values("pk")
    rows = Project.objects.filter(pk__in=ids).annotate(trusted_site_ids=ArraySubquery(trusted))
    return msgspec.convert(list(rows), list[ProjectFacts], from_attributes=True)


def sites(ids: Collection[int]) -> list[SiteFacts]:
    rows = (
        Site.objects.filter(pk__in=ids)
        .order_by("pk")
        .annotate(
            is_batch=Q(placement=Site.PlacementMode.SITE),
            is_attended=Q(synced_at__isnull=False),
            project_ids=ArraySubquery(
                Admission.objects.filter(site=OuterRef("pk")).values("project")
            ),
        )
    )
    return msgspec.convert(list(rows), list[SiteFacts], from_attributes=True)


def classes(ids: Collection[int]) -> dict[int, GpuClass]:
    return {stored.pk: stored.value for stored in StoredClass.objects.filter(pk__in=ids)}


def summaries(site_ids: Collection[int]) -> dict[int, dict[int, int]]:
    """GPUs by site and class, from the summary view."""
    found: dict[int, dict[int, int]] = {site_id: {} for site_id in site_ids}
    rows = Summary.objects.filter(site__in=site_ids, gpus__gt=0)
    for site_id, class_id, gpus in rows.values_list("site", "gpu_class", "gpus"):
        found[site_id][class_id] = gpus
    return found


def nodes(ids: Collection[int], site_ids: Collection[int]) -> list[NodeRow]:
    return sql.records(
        NodeRow,
        """SELECT date_part('epoch', CASE WHEN is_live THEN least(expires_at, attended_until) END)
               AS changes_at, json_build_object(
               'id', n.id, 'site_id', n.site_id, 'name', n.name, 'gpus_known', n.gpus_known,
               'cpu_milli', n.cpu_milli, 'memory_mib', n.memory_mib, 'cpu_arch', n.cpu_arch,
               'runtimes', n.runtimes, 'is_failing', n.failing_since IS NOT NULL,
               'is_attended', attended_until IS NOT NULL, 'is_enrolled', is_enrolled,
               'closed_because', closed_because,
               'closed_detail', CASE closed_because WHEN 'quarantined' THEN quarantine_reason
                                    WHEN 'node_unavailable' THEN unavailable ELSE '' END,
               'silent_since', CASE WHEN NOT is_live THEN date_part('epoch', n.reported_at) END,
               'gpus', (SELECT coalesce(json_agg(g), '[]') FROM (
                   SELECT gpu_id AS id, device_id, gpu_class_id AS class_id, withheld_because,
                       outside_mib
                   FROM sites_gpustatus WHERE node_id = n.id ORDER BY position, 1) g)) AS facts
           FROM sites_node n JOIN sites_nodestatus ON node_id = n.id
           WHERE n.id = ANY(%(ids)s) OR n.site_id = ANY(%(sites)s) ORDER BY n.id""",
        ids=sql.as_array(ids),
        sites=sql.as_array(site_ids),
    )


def jobs(ids: Ids) -> list[QueueRow]:
    """Without ids: those that wait, and the latest, from which the workload profile is learnt."""
    latest = f"SELECT id FROM jobs_job ORDER BY id DESC LIMIT {workload.WINDOW}"
    at_start = f"state = 'pending' OR id >= (SELECT min(id) FROM ({latest}) latest)"
    return sql.records(
        QueueRow,
        f"""SELECT id, project_id,
                state = 'pending' AND parked_until IS NULL AND NOT is_blocked AS is_waiting,
                requirement, priority, walltime_s, date_part('epoch', submitted_at) AS since,
                CASE WHEN requeued_at IS NOT NULL THEN (
                    SELECT json_agg(json_build_array(l.site_id, node_id, a.state))
                    FROM jobs_attempt a JOIN jobs_allocation l ON l.attempt_id = a.id
                    WHERE a.job_id = j.id
                      AND a.state IN ('start_failed', 'failed', 'lost', 'withdrawn')
                ) END AS setbacks
            FROM jobs_job j WHERE {at_start if ids is None else "id = ANY(%(ids)s::bigint[])"}
            ORDER BY id""",
        prepare=ids is not None,
        ids=sql.as_array(ids),
    )


def bookings(job_ids: Ids) -> list[Booking]:
    return sql.records(
        Booking,
        f"""SELECT a.job_id, a.project_id, l.rank, l.site_id, l.node_id, l.class_ids, l.share_mib,
                l.micro_gpus, l.cpu_milli, l.memory_mib,
                ARRAY(SELECT gpu_id FROM jobs_deviceclaim WHERE allocation_id = l.id) AS gpu_ids,
                j.walltime_s + date_part('epoch', coalesce(a.started_at,
                    CASE WHEN l.node_id IS NOT NULL THEN a.assigned_at END)) AS ends_by
            FROM jobs_attempt a JOIN jobs_job j ON j.id = a.job_id, LATERAL (
                SELECT * FROM jobs_allocation WHERE attempt_id = a.id OFFSET 0) l
            WHERE a.ended_at IS NULL AND l.ended_at IS NULL
                {"" if job_ids is None else "AND a.job_id = ANY(%(ids)s::bigint[])"}""",
        prepare=job_ids is not None,
        ids=sql.as_array(job_ids),
    )


def holds() -> dict[int, Hold]:
    return {row.job_id: msgspec.convert(row.facts, Hold) for row in StoredHold.objects.all()}


def past_weights() -> dict[int, float]:
    """Each project's moving average, as the ledger would have it had it been running all along."""
    rows = sql.run(
        """SELECT a.project_id, sum(
               coalesce(nullif(a.micro_gpus, 0) / %(micro)s::float, (
                   SELECT sum(cpu_milli) FROM jobs_allocation WHERE attempt_id = a.id
               ) / %(cpu)s::float)
               * (power(0.5, date_part('epoch', now() - coalesce(ended_at, now())) / %(half_life)s)
                  - power(0.5, least(date_part('epoch', now() - assigned_at) / %(half_life)s, 99))))
           FROM jobs_attempt a
           WHERE coalesce(a.ended_at, now()) > now() - make_interval(secs => 10 * %(half_life)s)
           GROUP BY a.project_id""",
        micro=MICRO,
        cpu=CPU_MILLI_PER_GPU,
        half_life=HALF_LIFE_S,
    )
    return dict(rows)
