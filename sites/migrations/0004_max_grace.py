import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sites", "0003_executors"),
    ]

    operations = [
        migrations.AddField(
            model_name="site",
            name="max_grace_s",
            field=models.PositiveIntegerField(
                default=600,
                help_text="The most time that a job gets between TERM and KILL, whatever it asks for.",
                validators=[django.core.validators.MaxValueValidator(86400)],
                verbose_name="longest grace (s)",
            ),
        ),
    ]
