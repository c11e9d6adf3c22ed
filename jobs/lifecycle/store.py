"""Creates attempts, and locks and saves the live ones. A job's row is the lock for them all."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from msgspec import Struct
from msgspec.structs import asdict, replace

from core import changes, sql
from core.models import Topic
from jobs.lifecycle.transitions import LiveAllocation, LiveAttempt

_FEW = 20  # a larger write is worth a plan of its own
_ALLOCATION_COLUMNS = [
    name for name in LiveAllocation.__struct_fields__ if name not in ("id", "site_id", "node_id")
]


def assign(allocations: Sequence[Mapping[str, object]], author: str) -> None:
    """Make an attempt of each job's allocations, which agree on the columns from `project_id` on.

    The caller has locked the jobs, and knows that they wait.
    """
    recording = changes.recording(Topic.JOB, "ARRAY(SELECT job_id FROM attempts)", "%(author)s")
    sql.run(
        f"""WITH planned AS MATERIALIZED (
                SELECT nextval('jobs_allocation_id_seq') AS id, *
                FROM json_to_recordset(%(rows)s) p(job_id bigint, rank int, node_id bigint,
                    node_name text, gpu_ids bigint[], device_ids text[], class_ids bigint[],
                    gpu_count int, share_mib int, micro_gpus int, cpu_milli int, memory_mib int,
                    project_id bigint, site_id bigint, model text, alternative int, candidates int,
                    lease_s int)
            ), attempts AS (
                INSERT INTO jobs_attempt (job_id, project_id, site_id, model, alternative,
                    candidates, micro_gpus)
                SELECT job_id, project_id, site_id, model, alternative, candidates, sum(micro_gpus)
                FROM planned GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY min(id)
                RETURNING id, job_id, site_id
            ), allocations AS (
                INSERT INTO jobs_allocation (id, attempt_id, rank, job_id, site_id, node_id,
                    node_name, device_ids, class_ids, gpu_count, share_mib, micro_gpus, cpu_milli,
                    memory_mib, lease_expires_at)
                SELECT p.id, a.id, rank, job_id, p.site_id, node_id,
                    node_name, device_ids, class_ids, gpu_count, share_mib, micro_gpus, cpu_milli,
                    memory_mib, statement_timestamp() + make_interval(secs => lease_s)
                FROM planned p JOIN attempts a USING (job_id)
            ), assigned AS (
                UPDATE jobs_job j SET state = 'assigned', attempt_id = a.id, site_id = a.site_id
                FROM attempts a WHERE j.id = a.job_id
            ), recorded AS ({recording})
            INSERT INTO jobs_deviceclaim (allocation_id, gpu_id, share_mib)
            SELECT id, unnest(gpu_ids), share_mib FROM planned""",
        prepare=len(allocations) < _FEW,
        rows=sql.as_json(allocations),
        author=author,
    )


@contextmanager
def of_jobs(ids: Collection[int]) -> Iterator[list[LiveAttempt]]:
    """Lock these jobs and give their live attempts. What is changed in those is then saved."""
    options: dict[str, Any] = {"prepare": len(ids) < _FEW, "ids": sql.as_array(ids)}
    with transaction.atomic():
        sql.run(
            "SELECT FROM jobs_job WHERE id = ANY(%(ids)s) ORDER BY id FOR NO KEY UPDATE", **options
        )
        attempts = _read("%(ids)s::bigint[]", **options)
        before = copies(attempts)
        yield attempts
        _save(list(zip(before, attempts, strict=True)))


def peek(site_id: int, node_id: int | None) -> list[LiveAttempt]:
    """The live attempts on a node or, with none, in the site's batch system. Nothing is locked."""
    where = "node_id IS NULL AND site_id = %(site)s" if node_id is None else "node_id = %(node)s"
    job_ids = f"ARRAY(SELECT job_id FROM jobs_allocation WHERE ended_at IS NULL AND {where})"
    return _read(job_ids, prepare=True, site=site_id, node=node_id)


def copies(attempts: list[LiveAttempt]) -> list[LiveAttempt]:
    return [replace(each, allocations=[*map(replace, each.allocations)]) for each in attempts]


def _read(job_ids: str, **options: Any) -> list[LiveAttempt]:
    return sql.records(
        LiveAttempt,
        f"""SELECT a.id, a.state, a.started_at, a.ended_at, a.exit_code, a.message,
                a.job_id, j.state AS job_state, j.walltime_s, j.max_attempts, j.retry_on_failure,
                j.attempts_used, j.outcome,
                (SELECT json_agg(l) FROM (
                    SELECT {", ".join(LiveAllocation.__struct_fields__)} FROM jobs_allocation
                    WHERE attempt_id = a.id ORDER BY rank) l) AS allocations
            FROM jobs_attempt a JOIN jobs_job j ON j.id = a.job_id
            WHERE a.job_id = ANY({job_ids}) AND a.ended_at IS NULL ORDER BY a.id""",
        **options,
    )


def _save(pairs: list[tuple[LiveAttempt, LiveAttempt]]) -> None:
    """Each pair is an attempt as it was read, and as it is now."""
    changed, ended, attempts, jobs = [], [], [], []
    for old, new in pairs:
        allocations = [each for each in new.allocations if each not in old.allocations]
        changed += allocations
        ended += (just_ended := [each.id for each in allocations if each.ended_at])
        if replace(old, allocations=new.allocations) != new:
            attempts.append(new)
        if just_ended or old.job_state != new.job_state:
            jobs.append(new)
    _update("jobs_allocation", _ALLOCATION_COLUMNS, changed)
    _update("jobs_attempt", ("state", "started_at", "ended_at", "exit_code", "message"), attempts)
    if jobs:
        _save_jobs(jobs)
    if ended:
        sql.run(
            "DELETE FROM jobs_deviceclaim WHERE allocation_id = ANY(%(ids)s)",
            ids=sql.as_array(ended),
        )
    changes.record(Topic.JOB, [each.job_id for each in jobs], wake=bool(ended))


def _update(table: str, columns: Sequence[str], rows: Sequence[Struct]) -> None:
    if rows:
        sql.run(
            f"""UPDATE {table} old SET {", ".join(f"{name} = new.{name}" for name in columns)}
                FROM json_populate_recordset(NULL::{table}, %(rows)s) new WHERE old.id = new.id""",
            prepare=True,
            rows=sql.as_json(rows),
        )


def _save_jobs(attempts: list[LiveAttempt]) -> None:
    sql.run(
        """UPDATE jobs_job j SET state = new.job_state, attempts_used = new.attempts_used,
               outcome = new.outcome,
               requeued_at = CASE WHEN waits THEN new.ended_at ELSE j.requeued_at END,
               finished_at = coalesce(j.finished_at, CASE WHEN NOT waits THEN new.ended_at END),
               attempt_id = CASE WHEN shown THEN j.attempt_id END,
               site_id = CASE WHEN shown THEN j.site_id END
           FROM json_to_recordset(%(rows)s) new(job_id bigint, job_state text, attempts_used int,
                   outcome text, ended_at timestamptz, was_handed_out boolean),
               LATERAL (SELECT new.job_state = 'pending') w(waits),
               LATERAL (SELECT NOT waits AND was_handed_out) s(shown)
           WHERE j.id = new.job_id""",
        prepare=True,
        rows=sql.as_json(
            [
                asdict(each) | {"was_handed_out": any(a.handed_out_at for a in each.allocations)}
                for each in attempts
            ]
        ),
    )
