import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

# Until they sync again, the nodes that an agent may have reported count as attended.
NOTE_SYNCS = """
UPDATE sites_node n SET synced_at = s.synced_at FROM sites_site s
WHERE s.id = n.site_id AND EXISTS (SELECT FROM sites_report WHERE node_id = n.id AND origin = 'report')
"""


class Migration(migrations.Migration):
    dependencies = [
        ("sites", "0002_summary_view"),
    ]

    operations = [
        migrations.CreateModel(
            name="GpuStatus",
            fields=[
                (
                    "gpu",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="status",
                        serialize=False,
                        to="sites.gpu",
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        help_text="free, busy or out_of_service; empty if a batch system knows."
                    ),
                ),
                (
                    "withheld_because",
                    models.TextField(help_text="What is wrong with the device itself."),
                ),
                (
                    "closed_because",
                    models.TextField(help_text="That, or what is wrong with its node or site."),
                ),
            ],
            options={
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="NodeStatus",
            fields=[
                (
                    "node",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="status",
                        serialize=False,
                        to="sites.node",
                    ),
                ),
                ("is_live", models.BooleanField(help_text="Its last report has not expired.")),
                ("expires_at", models.DateTimeField()),
                (
                    "closed_because",
                    models.TextField(help_text="Why it takes no work, whatever its site's state."),
                ),
                ("is_enrolled", models.BooleanField()),
                ("has_name_clash", models.BooleanField()),
                (
                    "attended_until",
                    models.DateTimeField(help_text="Set if something syncs for it.", null=True),
                ),
            ],
            options={
                "managed": False,
            },
        ),
        migrations.AddField(
            model_name="node",
            name="synced_at",
            field=models.DateTimeField(
                help_text="Without an enrolled agent. Not exact.", null=True
            ),
        ),
        migrations.CreateModel(
            name="Executor",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "node_name",
                    models.CharField(
                        blank=True, help_text="Empty for the gateway.", max_length=253
                    ),
                ),
                ("credential_digest", models.TextField()),
                (
                    "enrolled_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "session_digest",
                    models.TextField(blank=True, help_text="Empty once it has signed off."),
                ),
                ("instance", models.TextField()),
                ("boot", models.TextField(blank=True)),
                ("host", models.TextField(blank=True)),
                ("is_pilot", models.BooleanField(default=False)),
                (
                    "seen_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "clash",
                    models.TextField(blank=True, help_text="The last other host to try its name."),
                ),
                ("clash_shown_until", models.DateTimeField(null=True)),
                (
                    "site",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="executors",
                        to="sites.site",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("site", "node_name"), name="enrolled_once")
                ],
            },
        ),
        migrations.RunSQL([NOTE_SYNCS]),
    ]
