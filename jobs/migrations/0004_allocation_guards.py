"""The triggers that make overbooking unstorable, now on allocations and device claims.

The second migration of this app says why they are written as they are.
"""

from django.db import migrations

FUNCTION = """RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = auto"""
PLAN_AFRESH = """IF (SELECT count(*) FROM changed) > 20 THEN
        SET LOCAL plan_cache_mode = force_custom_plan;
    END IF;"""

GPUS = f"""
CREATE FUNCTION jobs_book_gpus() {FUNCTION} AS $$
DECLARE
    gpu_ids bigint[] := ARRAY(SELECT gpu_id FROM changed);
    any_is_shared boolean := EXISTS (SELECT FROM changed WHERE share_mib IS NOT NULL);
    overbooked text;
BEGIN
    {PLAN_AFRESH}
    PERFORM FROM sites_gpu WHERE id = ANY(gpu_ids) ORDER BY id FOR NO KEY UPDATE;
    UPDATE sites_gpu g
    SET bookings = (SELECT count(*) FROM jobs_deviceclaim WHERE gpu_id = g.id),
        released_at = CASE TG_OP WHEN 'DELETE' THEN clock_timestamp() ELSE released_at END
    WHERE id = ANY(gpu_ids);
    IF TG_OP = 'DELETE' THEN
        RETURN NULL;
    END IF;

    SELECT g.device_id INTO overbooked
    FROM sites_gpu g, LATERAL (
        SELECT bool_or(share_mib IS NULL) AS whole, sum(share_mib) AS mib
        FROM jobs_deviceclaim WHERE gpu_id = g.id
    ) booked
    WHERE g.id = ANY(gpu_ids) AND (g.bookings > 1 OR any_is_shared) AND CASE WHEN booked.whole THEN g.bookings > 1 ELSE booked.mib > (
        SELECT coalesce((facts ->> 'vram_mib')::int, 0) FROM sites_storedclass
        WHERE id = g.gpu_class_id
    ) END;
    IF FOUND THEN
        RAISE check_violation USING MESSAGE = format('GPU %s would be overbooked', overbooked);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER booked AFTER INSERT ON jobs_deviceclaim REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION jobs_book_gpus();
CREATE TRIGGER rebooked AFTER UPDATE ON jobs_deviceclaim REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION jobs_book_gpus();
CREATE TRIGGER released AFTER DELETE ON jobs_deviceclaim REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION jobs_book_gpus();
"""

NODES = f"""
CREATE FUNCTION jobs_book_nodes() {FUNCTION} AS $$
DECLARE
    for_cpu bigint[] := ARRAY(SELECT node_id FROM changed WHERE cpu_milli > 0);
    for_memory bigint[] := ARRAY(SELECT node_id FROM changed WHERE memory_mib > 0);
    overbooked text;
BEGIN
    {PLAN_AFRESH}
    PERFORM FROM sites_node WHERE id = ANY(for_cpu || for_memory) ORDER BY id FOR NO KEY UPDATE;
    SELECT n.name INTO overbooked
    FROM sites_node n, LATERAL (
        SELECT sum(cpu_milli) AS cpu_milli, sum(memory_mib) AS memory_mib
        FROM jobs_allocation WHERE node_id = n.id AND ended_at IS NULL
    ) booked
    WHERE n.id = ANY(for_cpu || for_memory) AND (
        booked.cpu_milli > n.cpu_milli AND n.id = ANY(for_cpu)
        OR booked.memory_mib > n.memory_mib AND n.id = ANY(for_memory)
    );
    IF FOUND THEN
        RAISE check_violation USING MESSAGE = format('node %s would be overbooked', overbooked);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER booked AFTER INSERT ON jobs_allocation REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION jobs_book_nodes();
"""

STATISTICS = """
ALTER TABLE jobs_allocation
    SET (autovacuum_analyze_scale_factor = 0.01, autovacuum_vacuum_scale_factor = 0.05);
"""


class Migration(migrations.Migration):
    dependencies = [("jobs", "0003_allocations")]
    operations = [migrations.RunSQL([GPUS, NODES, STATISTICS])]
