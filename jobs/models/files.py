"""What jobs start from, print and return."""

from django.conf import settings
from django.db import models
from django.db.models.functions import Now

from jobs.models.jobs import Attempt


class Upload(models.Model):
    """A zip archive that its sender's jobs start from."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, db_index=False)
    digest = models.CharField(max_length=64)
    data = models.BinaryField()
    sent_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "digest"], name="uploaded_once")]


class Outputs(models.Model):
    """A zip archive of the files that a job declared."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True)
    data = models.BinaryField()
    made_at = models.DateTimeField(db_default=Now(), db_index=True)


class LogChunk(models.Model):
    """Bytes `start` to `end` of what an attempt printed."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="+", db_index=False)
    start = models.BigIntegerField()
    end = models.BigIntegerField()
    data = models.BinaryField()
    made_at = models.DateTimeField(db_default=Now(), db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "start"], name="logged_once")]
