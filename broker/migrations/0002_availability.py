"""Whether a node is live and a GPU is free, defined once. `sites.models` has these views' models.

They are made here because the summary needs the tables of both `sites` and `jobs`. `OFFSET 0` keeps
PostgreSQL from working an expression out again for each use of it. The summary goes site by site and
node by node, so that its plan stays sound while statistics lag behind a fleet that has just grown.
"""

from django.db import migrations

NODES = """
CREATE VIEW sites_nodestatus AS
SELECT n.id AS node_id, n.site_id, expires_at, closed_because,
    closed_because <> 'silent' AS is_live,
    s.placement = 'site' AS is_in_batch_system,
    CASE WHEN s.state <> 'online' THEN 'site_' || s.state
         WHEN NOT s.gpu_capable THEN 'not_gpu_capable' ELSE '' END AS site_closed_because,
    e.id IS NOT NULL AS is_enrolled,
    coalesce(e.clash_shown_until > statement_timestamp(), false) AS has_name_clash,
    nullif(greatest(coalesce(e.seen_at + '2 minutes', n.synced_at + ttl), statement_timestamp()),
           statement_timestamp()) AS attended_until
FROM sites_node n
JOIN sites_site s ON s.id = n.site_id
LEFT JOIN sites_executor e ON (e.site_id, e.node_name) = (n.site_id, n.name),
LATERAL (SELECT make_interval(secs => s.ttl_s) AS ttl) lifetime,
LATERAL (SELECT n.reported_at + ttl AS expires_at) expiry,
LATERAL (SELECT CASE
    WHEN expires_at <= statement_timestamp() THEN 'silent'
    WHEN n.quarantine_reason <> '' THEN 'quarantined'
    WHEN n.state <> 'online' THEN 'node_draining'
    WHEN n.unavailable <> '' THEN 'node_unavailable'
    ELSE '' END AS closed_because OFFSET 0) closure
"""

# A GPU is suspect if it appeared after a booked one vanished: it may be that same card, renamed.
GPUS = """
CREATE VIEW sites_gpustatus AS
SELECT g.id AS gpu_id, n.node_id, g.gpu_class_id, g.device_id, g.position, g.outside_mib,
    n.is_live AND g.missing_since IS NULL AS is_reported,
    withheld_because, why.closed_because,
    CASE WHEN g.bookings > 0 THEN 'busy'
         WHEN why.closed_because <> '' THEN 'out_of_service'
         WHEN n.is_in_batch_system THEN ''
         WHEN g.outside_mib > 0 THEN 'busy'
         ELSE 'free' END AS state
FROM sites_nodestatus n
CROSS JOIN LATERAL (
    SELECT min(missing_since) AS since FROM sites_gpu
    WHERE node_id = n.node_id AND missing_since IS NOT NULL AND bookings > 0
) vanished
JOIN sites_gpu g ON g.node_id = n.node_id,
LATERAL (SELECT CASE
    WHEN g.missing_since IS NOT NULL THEN 'missing'
    WHEN g.withdrawn_reason <> '' THEN 'withdrawn'
    WHEN NOT g.healthy THEN 'unhealthy'
    WHEN g.appeared_at >= vanished.since THEN 'suspect'
    ELSE '' END AS withheld_because) device,
LATERAL (SELECT coalesce(
    nullif(withheld_because, ''), nullif(n.closed_because, ''), n.site_closed_because
) AS closed_because) why
"""

# A batch system does not say which GPUs it gave our jobs, so they are counted off class by class.
SUMMARY = """
CREATE VIEW sites_summary AS
SELECT (s.id << 32) + gpu_class_id AS id, s.id AS site_id, gpu_class_id, nodes, reported_at,
    gpus::bigint, in_service::bigint,
    greatest(unbooked - asked, 0)::bigint AS free,
    (booked + asked)::bigint AS busy,
    (total - greatest(unbooked, asked) - booked)::bigint AS out_of_service
FROM sites_site s, LATERAL (
    WITH by_node AS (
        SELECT n.id AS node_id, n.reported_at, alike.* FROM sites_node n, LATERAL (
            SELECT gpu_class_id, state, closed_because, is_reported, count(*) AS gpus
            FROM sites_gpustatus WHERE node_id = n.id GROUP BY 1, 2, 3, 4
        ) alike
        WHERE n.site_id = s.id
    ), by_class AS (
        SELECT gpu_class_id, sum(gpus) AS total, max(reported_at) AS reported_at,
            count(DISTINCT node_id) FILTER (WHERE is_reported) AS nodes,
            coalesce(sum(gpus) FILTER (WHERE is_reported), 0) AS gpus,
            coalesce(sum(gpus) FILTER (WHERE closed_because = ''), 0) AS in_service,
            coalesce(sum(gpus) FILTER (WHERE state IN ('free', '')), 0) AS unbooked,
            coalesce(sum(gpus) FILTER (WHERE state = 'busy'), 0) AS booked,
            coalesce(sum(gpus) FILTER (
                WHERE closed_because IN ('', 'site_draining', 'site_offline', 'not_gpu_capable')
            ), 0) AS working
        FROM by_node GROUP BY 1
    )
    SELECT *, least(working, greatest(0, working - sum(working) OVER (ORDER BY gpu_class_id) + (
        SELECT coalesce(sum(gpu_count), 0) FROM jobs_allocation
        WHERE ended_at IS NULL AND node_id IS NULL AND site_id = s.id))) AS asked
    FROM by_class
) counted
"""


class Migration(migrations.Migration):
    dependencies = [
        ("broker", "0001_initial"),
        ("sites", "0003_executors"),
        ("jobs", "0004_allocation_guards"),
    ]
    operations = [migrations.RunSQL(["DROP VIEW sites_summary", NODES, GPUS, SUMMARY])]
