"""Moves each attempt's place, resources and lease into an allocation of rank 0, with the same id."""

import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

SET_CLAIMS_ASIDE = """
CREATE TEMPORARY TABLE old_claims ON COMMIT DROP AS TABLE jobs_allocation;
DROP FUNCTION jobs_book_gpus, jobs_book_nodes CASCADE;
"""

MOVE = """
INSERT INTO jobs_allocation (id, attempt_id, rank, job_id, site_id, node_id, node_name, device_ids,
    class_ids, gpu_count, share_mib, micro_gpus, cpu_milli, memory_mib, desired, stop_reason,
    handed_out_at, renewed_at, lease_expires_at, flagged_at, ended_at, observed, queued_at,
    exit_code)
SELECT a.id, a.id, 0, job_id, a.site_id, node_id, node_name, device_ids,
    class_ids, gpu_count, share_mib, micro_gpus, cpu_milli, memory_mib,
    CASE reason WHEN '' THEN 'run' ELSE 'stop' END, reason,
    handed_out_at, coalesce(heard_at, assigned_at), lease_expires_at, flagged_at, ended_at,
    CASE WHEN a.state NOT IN ('assigned', 'lost', 'withdrawn') THEN a.state
         WHEN started_at IS NOT NULL THEN 'running'
         WHEN queued_at IS NOT NULL THEN 'queued' ELSE '' END,
    queued_at, exit_code
FROM jobs_attempt a JOIN jobs_job j ON j.id = job_id, LATERAL (SELECT CASE
    WHEN j.state = 'cancelled' AND j.attempt_id = a.id THEN 'cancelled'
    WHEN a.state IN ('lost', 'withdrawn', 'timed_out') THEN a.state ELSE '' END AS reason) stop;

SELECT setval('jobs_allocation_id_seq', max(id)) FROM jobs_allocation;

INSERT INTO jobs_deviceclaim (allocation_id, gpu_id, share_mib)
SELECT attempt_id, gpu_id, share_mib FROM old_claims;
"""

# From now on a site that a job names is followed through a rename.
NOTE_SITE_IDS = """
UPDATE jobs_job SET requirement = (requirement::jsonb || jsonb_build_object('site_ids', ARRAY(
    SELECT jsonb_build_array(name, id) FROM sites_site
    WHERE request -> 'sites' ? name OR request -> 'exclude_sites' ? name ORDER BY name
)))::text
WHERE finished_at IS NULL AND request ?| ARRAY['sites', 'exclude_sites'];
"""

MOVED_FIELDS = [
    "node", "node_name", "device_ids", "class_ids", "gpu_count", "share_mib", "cpu_milli",
    "memory_mib", "handed_out_at", "queued_at", "heard_at", "lease_expires_at", "flagged_at",
]  # fmt: skip


class Migration(migrations.Migration):
    dependencies = [("jobs", "0002_guards_and_tallies")]

    operations = [
        migrations.RunSQL([SET_CLAIMS_ASIDE]),
        migrations.DeleteModel("Allocation"),
        migrations.RemoveIndex("attempt", "live_by_node"),
        migrations.RemoveIndex("attempt", "leases"),
        migrations.RemoveIndex("attempt", "failed_starts"),
        migrations.CreateModel(
            name="Allocation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "attempt",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="allocations",
                        to="jobs.attempt",
                    ),
                ),
                ("rank", models.SmallIntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="jobs.job",
                    ),
                ),
                (
                    "site",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sites.site",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sites.node",
                    ),
                ),
                ("node_name", models.TextField(blank=True)),
                (
                    "device_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                (
                    "class_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(),
                        help_text="The classes that it may be on.",
                        size=None,
                    ),
                ),
                ("gpu_count", models.IntegerField()),
                ("share_mib", models.IntegerField(null=True)),
                (
                    "micro_gpus",
                    models.IntegerField(help_text="What it takes of caps, in millionths of a GPU."),
                ),
                ("cpu_milli", models.IntegerField()),
                ("memory_mib", models.IntegerField()),
                (
                    "desired",
                    models.TextField(choices=[("run", "Run"), ("stop", "Stop")], db_default="run"),
                ),
                ("stop_reason", models.TextField(db_default="")),
                ("handed_out_at", models.DateTimeField(null=True)),
                (
                    "handed_to",
                    models.TextField(
                        db_default="", help_text="The only instance that may act on it."
                    ),
                ),
                (
                    "renewed_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "lease_expires_at",
                    models.DateTimeField(help_text="Empty once it has ended.", null=True),
                ),
                (
                    "flagged_at",
                    models.DateTimeField(help_text="Its gateway fell silent.", null=True),
                ),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "observed",
                    models.TextField(db_default="", help_text="Empty until it has said anything."),
                ),
                ("queued_at", models.DateTimeField(null=True)),
                ("exit_code", models.IntegerField(null=True)),
                (
                    "batch_id",
                    models.TextField(db_default="", help_text="What its batch system calls it."),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("ended_at", None)),
                        fields=["node", "site"],
                        name="live_by_node",
                    ),
                    models.Index(
                        condition=models.Q(("lease_expires_at__isnull", False)),
                        fields=["lease_expires_at"],
                        name="leases",
                    ),
                    models.Index(
                        condition=models.Q(("observed", "start_failed")),
                        fields=["node"],
                        name="failed_starts",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("attempt", "rank"), name="one_allocation_per_rank"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("desired", "run"), ("stop_reason", "")),
                            models.Q(("desired", "stop"), ("stop_reason__gt", "")),
                            _connector="OR",
                        ),
                        name="stopped_for_a_reason",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="DeviceClaim",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "allocation",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="claims",
                        to="jobs.allocation",
                    ),
                ),
                (
                    "gpu",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="claims",
                        to="sites.gpu",
                    ),
                ),
                (
                    "share_mib",
                    models.PositiveIntegerField(help_text="Empty for the whole GPU.", null=True),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="parked_until",
            field=models.DateTimeField(help_text="Brokerage failed on it.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="parked_because",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="job",
            name="times_parked",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("parked_until__isnull", False)),
                fields=["parked_until"],
                name="parked",
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="micro_gpus",
            field=models.IntegerField(help_text="Of all its allocations, in millionths of a GPU."),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="site",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="sites.site",
            ),
        ),
        migrations.RunSQL([MOVE, NOTE_SITE_IDS, "SET CONSTRAINTS ALL IMMEDIATE"]),
        *(migrations.RemoveField("attempt", name) for name in MOVED_FIELDS),
    ]
