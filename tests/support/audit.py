"""What must be true of the database at every moment, checked without the product's code."""

_OVERBOOKING_AND_LEAKS = {
    "a whole GPU is shared": """
        SELECT gpu_id FROM jobs_deviceclaim GROUP BY gpu_id
        HAVING bool_or(share_mib IS NULL) AND count(*) > 1""",
    "an ended allocation holds a GPU": """
        SELECT l.id FROM jobs_allocation l JOIN jobs_deviceclaim ON allocation_id = l.id
        WHERE ended_at IS NOT NULL""",
    "a live allocation lacks its GPUs": """
        SELECT id FROM jobs_allocation l WHERE ended_at IS NULL AND node_id IS NOT NULL
        AND gpu_count <> (SELECT count(*) FROM jobs_deviceclaim WHERE allocation_id = l.id)""",
    "an attempt and its allocations disagree": """
        SELECT a.id FROM jobs_attempt a LEFT JOIN jobs_allocation l ON attempt_id = a.id GROUP BY a.id
        HAVING count(l.id) = 0 OR (a.ended_at IS NULL) <> bool_or(l.ended_at IS NULL)""",
    "a GPU's count of bookings is wrong": """
        SELECT id FROM sites_gpu g
        WHERE bookings <> (SELECT count(*) FROM jobs_deviceclaim WHERE gpu_id = g.id)""",
    "a job's state and its attempts disagree": """
        SELECT j.id FROM jobs_job j LEFT JOIN jobs_attempt a ON job_id = j.id AND ended_at IS NULL
        WHERE j.state <> 'cancelled' GROUP BY j.id
        HAVING count(a.id) <> (j.state IN ('assigned', 'running'))::int""",
    "a job used more attempts than it may": """
        SELECT id FROM jobs_job WHERE attempts_used > max_attempts""",
    "the counts are wrong": """
        SELECT state FROM (SELECT state, 1 AS jobs FROM jobs_job UNION ALL
                           SELECT state, -jobs FROM jobs_tally) both_ways
        GROUP BY state HAVING sum(jobs) <> 0""",
}


def faults(cursor):
    found = {}
    for fault, query in _OVERBOOKING_AND_LEAKS.items():
        cursor.execute(query)
        if rows := cursor.fetchall():
            found[fault] = rows
    return found
