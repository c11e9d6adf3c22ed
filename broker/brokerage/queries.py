"""Reads the engine's facts from PostgreSQL. `ids=None` means every row that matters."""

from collections.abc import Collection

import msgspec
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
from jobs.models import Attempt
from jobs.requirements.requirement import from_stored
from sites.models import StoredClass, Summary

Ids = Collection[int] | None


class NodeRow(Struct):
    expires_at: float
    facts: NodeFacts


class JobRow(Struct, gc=False):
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


def _among(column: str, ids: Ids, otherwise: str = "true") -> str:
    return otherwise if ids is None else f"{column} = ANY(%(ids)s::bigint[])"


def projects(ids: Ids) -> list[ProjectFacts]:
    query = f"SELECT * FROM jobs_project WHERE {_among('id', ids)}"
    return sql.records(ProjectFacts, query, ids=sql.as_array(ids))


def sites(ids: Ids) -> list[SiteFacts]:
    return sql.records(
        SiteFacts,
        f"""SELECT s.*, s.placement = 'site' AS is_batch,
                ARRAY(SELECT project_id FROM jobs_admission WHERE site_id = s.id) AS project_ids
            FROM sites_site s WHERE {_among("id", ids)} ORDER BY id""",
        ids=sql.as_array(ids),
    )


def classes(ids: Collection[int]) -> dict[int, GpuClass]:
    return {stored.pk: stored.value for stored in StoredClass.objects.filter(pk__in=ids)}


def summaries(site_ids: Collection[int]) -> dict[int, dict[int, int]]:
    """GPUs by site and class, from the summary view."""
    found: dict[int, dict[int, int]] = {site_id: {} for site_id in site_ids}
    rows = Summary.objects.filter(site__in=site_ids).values_list("site", "gpu_class", "gpus")
    for site_id, class_id, gpus in rows:
        found[site_id][class_id] = gpus
    return found


def nodes(ids: Collection[int], site_ids: Collection[int]) -> list[NodeRow]:
    return sql.records(
        NodeRow,
        """SELECT date_part('epoch', expires_at) AS expires_at, json_build_object(
               'id', n.id, 'site_id', n.site_id, 'name', n.name, 'gpus_known', n.gpus_known,
               'cpu_milli', n.cpu_milli, 'memory_mib', n.memory_mib, 'cpu_arch', n.cpu_arch,
               'is_draining', n.state = 'draining', 'quarantine_reason', n.quarantine_reason,
               'unavailable', n.unavailable, 'runtimes', n.runtimes,
               'is_failing', n.failing_since IS NOT NULL,
               'silent_since', CASE WHEN expires_at <= statement_timestamp()
                                    THEN date_part('epoch', n.reported_at) END,
               'gpus', (SELECT coalesce(json_agg(g), '[]') FROM (
                   SELECT id, device_id, gpu_class_id AS class_id, healthy, withdrawn_reason,
                       outside_mib, date_part('epoch', appeared_at) AS appeared_at,
                       date_part('epoch', missing_since) AS missing_since
                   FROM sites_gpu WHERE node_id = n.id ORDER BY position, id) g)) AS facts
           FROM sites_node n JOIN sites_site s ON s.id = n.site_id,
               LATERAL (SELECT n.reported_at + make_interval(secs => s.ttl_s)) e(expires_at)
           WHERE n.id = ANY(%(ids)s) OR n.site_id = ANY(%(sites)s) ORDER BY n.id""",
        ids=sql.as_array(ids),
        sites=sql.as_array(site_ids),
    )


def jobs(ids: Ids) -> list[JobRow]:
    """Without ids: those that wait, and the latest, from which the mix of requests is learnt."""
    latest = f"state = 'pending' OR id > (SELECT max(id) - {workload.WINDOW} FROM jobs_job)"
    return sql.records(
        JobRow,
        f"""SELECT id, project_id, state = 'pending' AS is_waiting, requirement, priority,
                walltime_s, date_part('epoch', submitted_at) AS since,
                CASE WHEN requeued_at IS NOT NULL THEN (
                    SELECT json_agg(json_build_array(site_id, node_id, a.state))
                    FROM jobs_attempt a WHERE job_id = j.id
                      AND a.state IN ('start_failed', 'failed', 'lost', 'withdrawn')
                ) END AS setbacks
            FROM jobs_job j WHERE {_among("id", ids, latest)} ORDER BY id""",
        prepare=ids is not None,
        ids=sql.as_array(ids),
    )


def bookings(job_ids: Ids) -> list[Booking]:
    return sql.records(
        Booking,
        f"""SELECT a.job_id, a.project_id, a.site_id, a.node_id, a.class_ids, a.share_mib,
                a.micro_gpus, a.cpu_milli, a.memory_mib,
                ARRAY(SELECT gpu_id FROM jobs_allocation WHERE attempt_id = a.id) AS gpu_ids,
                j.walltime_s + date_part('epoch', coalesce(a.started_at,
                    CASE WHEN a.node_id IS NOT NULL THEN a.assigned_at END)) AS ends_by
            FROM jobs_attempt a JOIN jobs_job j ON j.id = a.job_id
            WHERE a.ended_at IS NULL AND {_among("a.job_id", job_ids)}""",
        prepare=job_ids is not None,
        ids=sql.as_array(job_ids),
    )


def holds() -> dict[int, Hold]:
    return {row.job_id: msgspec.convert(row.facts, Hold) for row in StoredHold.objects.all()}


def past_weights() -> dict[int, float]:
    """Each project's moving average, as the ledger would have it had it been running all along."""
    rows = sql.run(
        """SELECT a.project_id, sum(
               coalesce(nullif(a.micro_gpus, 0) / %(micro)s::float, a.cpu_milli / %(cpu)s::float)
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
