"""How many jobs are in each state, without counting them."""

from collections.abc import Collection

from core import sql
from jobs.models import Job


def counts(project_ids: Collection[int] | None) -> dict[str, int]:
    """None stands for every project."""
    found = sql.run(
        """SELECT state, sum(jobs)::bigint FROM jobs_tally
           WHERE %(projects)s::bigint[] IS NULL OR project_id = ANY(%(projects)s) GROUP BY state""",
        prepare=True,
        projects=sql.as_array(project_ids),
    )
    return dict.fromkeys(Job.State.values, 0) | dict(found)


def compact() -> None:
    sql.run(
        """WITH taken AS (
               DELETE FROM jobs_tally
               WHERE (SELECT count(*) > count(DISTINCT (project_id, state)) FROM jobs_tally)
               RETURNING *)
           INSERT INTO jobs_tally (project_id, state, jobs)
           SELECT project_id, state, sum(jobs) FROM taken
           GROUP BY project_id, state HAVING sum(jobs) <> 0"""
    )
