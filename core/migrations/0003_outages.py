from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("core", "0002_unlogged_heartbeats")]

    operations = [
        # The last beat must survive a crash, since it says when the outage began.
        migrations.RunSQL(
            "ALTER TABLE core_heartbeat SET LOGGED", "ALTER TABLE core_heartbeat SET UNLOGGED"
        ),
        migrations.RemoveField("heartbeat", "resumed_at"),
        migrations.CreateModel(
            "Outage",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("began_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_index=True)),
            ],
        ),
    ]
