import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0004_allocation_guards"),
        ("sites", "0004_max_grace"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Discarded",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField()),
                (
                    "due_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), db_index=True
                    ),
                ),
                ("was_deleted", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="SecretGrant",
            fields=[
                (
                    "allocation",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="jobs.allocation",
                    ),
                ),
                ("ciphertext", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Storage",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="jobs.project",
                    ),
                ),
                ("used_bytes", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.AddField(
            model_name="allocation",
            name="held_results",
            field=models.JSONField(help_text="What it could not send, and keeps.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="is_blocked",
            field=models.BooleanField(
                db_default=False, help_text="It needs another job's outputs."
            ),
        ),
        migrations.AddField(
            model_name="project",
            name="max_storage_mib",
            field=models.PositiveIntegerField(
                blank=True,
                default=102400,
                help_text="The most that its uploads, outputs and checkpoints may take.",
                null=True,
                verbose_name="storage quota (MiB)",
            ),
        ),
        migrations.AddField(
            model_name="project",
            name="trusted_sites",
            field=models.ManyToManyField(
                blank=True,
                help_text="Its jobs, with their files and secrets, go only to these. None means any site.",
                related_name="trusted_by",
                to="sites.site",
            ),
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("is_awaited", models.BooleanField(default=True)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="dependencies",
                        to="jobs.job",
                    ),
                ),
                (
                    "on",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="jobs.job"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="FileSet",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("upload", "Upload"),
                            ("outputs", "Outputs"),
                            ("checkpoint", "Checkpoint"),
                            ("cut_off", "Cut Off"),
                        ]
                    ),
                ),
                ("name", models.TextField(blank=True)),
                (
                    "digest",
                    models.CharField(help_text="Tells one set from another.", max_length=64),
                ),
                ("files", models.IntegerField()),
                ("size", models.BigIntegerField()),
                (
                    "offered_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), db_index=True
                    ),
                ),
                (
                    "confirmed_to",
                    models.BigIntegerField(
                        default=0, help_text="Pieces up to this id have arrived."
                    ),
                ),
                (
                    "stored_at",
                    models.DateTimeField(help_text="Empty until all of it has arrived.", null=True),
                ),
                (
                    "read_at",
                    models.DateTimeField(help_text="Kept only for a checkpoint.", null=True),
                ),
                (
                    "attempt",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="jobs.attempt",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="file_sets",
                        to="jobs.job",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="jobs.project",
                    ),
                ),
            ],
            options={
                "verbose_name": "file set",
            },
        ),
        migrations.CreateModel(
            name="Piece",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(max_length=64)),
                ("size", models.IntegerField()),
                ("suffix", models.CharField(max_length=8)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="jobs.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Part",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "file_set",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="jobs.fileset",
                    ),
                ),
                (
                    "piece",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="jobs.piece",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="fileset",
            name="manifest",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.DO_NOTHING, related_name="+", to="jobs.piece"
            ),
        ),
        migrations.AddField(
            model_name="fileset",
            name="pieces",
            field=models.ManyToManyField(related_name="+", through="jobs.Part", to="jobs.piece"),
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255)),
                ("ciphertext", models.TextField()),
                ("set_at", models.DateTimeField(auto_now=True)),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="secrets",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(
                condition=models.Q(("is_awaited", True)), fields=["on"], name="awaited"
            ),
        ),
        migrations.AddConstraint(
            model_name="piece",
            constraint=models.UniqueConstraint(fields=("project", "digest"), name="stored_once"),
        ),
        migrations.AddConstraint(
            model_name="part",
            constraint=models.UniqueConstraint(fields=("file_set", "piece"), name="needed_once"),
        ),
        migrations.AddIndex(
            model_name="fileset",
            index=models.Index(fields=["owner", "digest"], name="file_sets_by_digest"),
        ),
        migrations.AddConstraint(
            model_name="secret",
            constraint=models.UniqueConstraint(fields=("user", "name"), name="one_secret_by_name"),
        ),
    ]
