from django.contrib.postgres.fields import ArrayField
from django.core.validators import RegexValidator
from django.db import models
from django.db.models.functions import Now

from gpubroker.decoding import NAME_ADVICE, NAME_PATTERN

validate_name = RegexValidator(NAME_PATTERN, NAME_ADVICE)


class Topic(models.TextChoices):
    SITE = "site"
    NODE = "node"
    PROJECT = "project"
    JOB = "job"
    HOLD = "hold"


class Change(models.Model):
    """Which rows a transaction changed. `core.changes` writes and reads these."""

    xid = models.BigIntegerField(db_index=True)
    kind = models.TextField(choices=Topic)
    ids = ArrayField(models.BigIntegerField())
    author = models.TextField(db_default="")
    made_at = models.DateTimeField(db_default=Now())


class Heartbeat(models.Model):
    """When some process of one role last showed that it was alive. See `core.heartbeats`."""

    role = models.TextField(primary_key=True)
    seen_at = models.DateTimeField()


class Outage(models.Model):
    """A time in which no web server ran, so that no executor could renew a lease."""

    began_at = models.DateTimeField()
    ended_at = models.DateTimeField(db_index=True)


class Entry(models.Model):
    """One line of the journal. It outlives the site and node that it is about."""

    at = models.DateTimeField(db_default=Now())
    by = models.TextField()
    what = models.TextField()
    reason = models.TextField(blank=True)
    site_id = models.BigIntegerField(null=True, db_index=True)
    node_id = models.BigIntegerField(null=True, db_index=True)

    class Meta:
        verbose_name = "journal entry"
        verbose_name_plural = "journal"

    def __str__(self) -> str:
        return self.what
