from django.conf import settings
from django.db import models
from django.db.models import Q

from core.callers import Caller
from jobs.models import Job
from sites.models import Site


class TokenQuerySet(models.QuerySet["Token"]):
    def visible_to(self, caller: Caller) -> TokenQuerySet:
        own = Q(user=caller.user_id or 0) | Q(site__in=caller.managed_site_ids)
        return self if caller.is_admin else self.filter(own)


class Token(models.Model):
    """A user's or a site's key to the API. The secret itself is never stored."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True)
    site = models.ForeignKey(Site, models.CASCADE, null=True, blank=True)
    name = models.CharField(max_length=255, blank=True)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    starts_with = models.CharField(max_length=16, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, editable=False)

    objects = TokenQuerySet.as_manager()

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(user=None) ^ Q(site=None),
                name="one_owner",
                violation_error_message="A token belongs to a user or to a site.",
            )
        ]

    def __str__(self) -> str:
        return f"{self.starts_with}..."


class StoredHold(models.Model):
    """The engine's `Hold` for one job, kept so that every process explains the same thing."""

    job = models.OneToOneField(
        Job, models.DO_NOTHING, primary_key=True, related_name="+", db_constraint=False
    )
    facts = models.JSONField()


class Timing(models.Model):
    """One bucket of a histogram. See `broker.timings`."""

    name = models.TextField()
    bucket = models.SmallIntegerField()
    times = models.BigIntegerField()
    total_s = models.FloatField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["name", "bucket"], name="one_bucket")]


class Sample(models.Model):
    """A point on the front page's charts. With no site, it is of the whole fleet."""

    at = models.DateTimeField(db_index=True)
    site_id = models.BigIntegerField(null=True)
    gpus = models.IntegerField()
    booked = models.FloatField()
    waiting = models.IntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["site_id", "at"], name="sampled_once", nulls_distinct=False
            )
        ]


class Backlog(models.Model):
    """The one row that says what the largest groups of waiting jobs wait for."""

    groups = models.JSONField()


class LoginAttempt(models.Model):
    """One that has not succeeded."""

    username = models.TextField()
    address = models.TextField()
    at = models.DateTimeField(auto_now_add=True, db_index=True)
