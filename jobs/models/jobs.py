"""Jobs, their attempts and allocations, and what is counted of them."""

from typing import Any

import msgspec
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from core.callers import Caller
from gpubroker.protocol.files import HeldResults
from gpubroker.protocol.jobs import JobSpec
from jobs.models.projects import Project
from sites.models import Gpu, Node, Site

# For a key that the database neither indexes nor checks, so that it costs a write nothing.
_LOOSE: dict[str, Any] = {
    "on_delete": models.DO_NOTHING,
    "related_name": "+",
    "db_index": False,
    "db_constraint": False,
}


class JobQuerySet(models.QuerySet["Job"]):
    def owned_by(self, caller: Caller) -> JobQuerySet:
        return self if caller.is_admin else self.filter(project__in=caller.projects.values())

    def unfinished(self) -> JobQuerySet:
        return self.filter(state__in=(Job.State.PENDING, Job.State.ASSIGNED, Job.State.RUNNING))

    def parked(self) -> JobQuerySet:
        return self.filter(parked_until__isnull=False)

    def flagged(self) -> JobQuerySet:
        live_in_batch = Allocation.objects.filter(ended_at=None, node=None)
        return self.filter(pk__in=live_in_batch.exclude(flagged_at=None).values("job"))

    def visible_to(self, caller: Caller) -> JobQuerySet:
        if caller.is_admin or not caller.managed_site_ids:
            return self.owned_by(caller)
        return self.owned_by(caller) | self.filter(site__in=caller.managed_site_ids)


class Job(models.Model):
    """Its row is also the lock for its attempts. Only `jobs.lifecycle` changes its state."""

    class State(models.TextChoices):
        PENDING = "pending"
        ASSIGNED = "assigned"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"

    project = models.ForeignKey(Project, models.PROTECT, related_name="jobs", db_index=False)
    submitter = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, related_name="+", db_index=False
    )
    name = models.TextField(blank=True)
    priority = models.IntegerField()
    walltime_s = models.IntegerField(null=True)
    max_attempts = models.SmallIntegerField()
    retry_on_failure = models.BooleanField()
    request = models.JSONField(help_text="The job as it was submitted.")
    requirement = models.TextField(help_text="What its spellings add up to, as JSON.")
    submitted_at = models.DateTimeField(db_default=Now())

    state = models.TextField(choices=State, db_default=State.PENDING)
    attempts_used = models.IntegerField(db_default=0)
    requeued_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    outcome = models.TextField(db_default="", help_text="Why it ended.")
    parked_until = models.DateTimeField(null=True, help_text="Brokerage failed on it.")
    parked_because = models.TextField(db_default="")
    times_parked = models.IntegerField(db_default=0)
    is_blocked = models.BooleanField(db_default=False, help_text="It needs another job's outputs.")
    # The live attempt, or the one that ended the job, and its site.
    attempt = models.ForeignKey("Attempt", null=True, **_LOOSE)
    site = models.ForeignKey(Site, null=True, **_LOOSE)

    objects = JobQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["state", "id"], name="jobs_by_state"),
            models.Index(fields=["project", "id"], name="jobs_by_project"),
            models.Index(fields=["submitter", "id"], name="jobs_by_submitter"),
            models.Index(
                fields=["finished_at"],
                name="jobs_by_finish",
                condition=Q(finished_at__isnull=False),
            ),
            models.Index(
                fields=["site", "id"], name="jobs_by_site", condition=Q(site__isnull=False)
            ),
            models.Index(
                fields=["parked_until"], name="parked", condition=Q(parked_until__isnull=False)
            ),
        ]

    def __str__(self) -> str:
        return f"job {self.pk}"

    @property
    def as_submitted(self) -> JobSpec:
        return msgspec.convert(self.request, JobSpec)


class DependencyQuerySet(models.QuerySet["Dependency"]):
    def unfinished(self) -> DependencyQuerySet:
        return self.filter(job__finished_at=None)


class Dependency(models.Model):
    """`job` takes the outputs of `on` as an input."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="dependencies")
    on = models.ForeignKey(Job, models.CASCADE, related_name="+")
    is_awaited = models.BooleanField(default=True)

    objects = DependencyQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=["on"], condition=Q(is_awaited=True), name="awaited")]


class Attempt(models.Model):
    """One try of a job. It is live until `ended_at`, when the last of its allocations ends."""

    class State(models.TextChoices):
        ASSIGNED = "assigned"
        QUEUED = "queued"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        START_FAILED = "start_failed"
        TIMED_OUT = "timed_out"
        STOPPED = "stopped"
        LOST = "lost"
        WITHDRAWN = "withdrawn"

    job = models.ForeignKey(Job, models.CASCADE, related_name="attempts")
    # The job's, repeated so that usage needs no join.
    project = models.ForeignKey(Project, **_LOOSE)
    site = models.ForeignKey(
        Site, models.PROTECT, related_name="+", db_index=False, db_constraint=False
    )
    model = models.TextField(blank=True, help_text="What its GPU time is recorded against.")
    micro_gpus = models.IntegerField(help_text="Of all its allocations, in millionths of a GPU.")
    alternative = models.SmallIntegerField(null=True)
    candidates = models.IntegerField(help_text="How many places with room were weighed.")

    state = models.TextField(choices=State, db_default=State.ASSIGNED)
    assigned_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    exit_code = models.IntegerField(null=True)
    message = models.TextField(db_default="")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["job"], condition=Q(ended_at=None), name="one_live_attempt"
            )
        ]


class Allocation(models.Model):
    """An attempt's part on one node, or in one batch system. It holds its room until `ended_at`."""

    class Desired(models.TextChoices):
        RUN = "run"
        STOP = "stop"

    # One statement writes an attempt, its allocations and their claims, with their site locked.
    # Having the database check those keys row by row would cost a tenth of a pass.
    attempt = models.ForeignKey(
        Attempt, models.CASCADE, related_name="allocations", db_index=False, db_constraint=False
    )
    rank = models.SmallIntegerField()
    # The attempt's, repeated so that a sync needs no join.
    job = models.ForeignKey(Job, **_LOOSE)
    site = models.ForeignKey(Site, **_LOOSE)
    # None where a batch system picks. History outlives the node, so its name is kept too.
    node = models.ForeignKey(Node, null=True, **_LOOSE)
    node_name = models.TextField(blank=True)
    device_ids = ArrayField(models.TextField())
    class_ids = ArrayField(models.BigIntegerField(), help_text="The classes that it may be on.")
    gpu_count = models.IntegerField()
    share_mib = models.IntegerField(null=True)
    micro_gpus = models.IntegerField(help_text="What it takes of caps, in millionths of a GPU.")
    cpu_milli = models.IntegerField()
    memory_mib = models.IntegerField()

    # What the broker has decided.
    desired = models.TextField(choices=Desired, db_default=Desired.RUN)
    stop_reason = models.TextField(db_default="")
    handed_out_at = models.DateTimeField(null=True)
    handed_to = models.TextField(db_default="", help_text="The only instance that may act on it.")
    renewed_at = models.DateTimeField(db_default=Now())
    lease_expires_at = models.DateTimeField(null=True, help_text="Empty once it has ended.")
    flagged_at = models.DateTimeField(null=True, help_text="Its gateway fell silent.")
    ended_at = models.DateTimeField(null=True)

    # What its executor has said.
    observed = models.TextField(db_default="", help_text="Empty until it has said anything.")
    queued_at = models.DateTimeField(null=True)
    exit_code = models.IntegerField(null=True)
    batch_id = models.TextField(db_default="", help_text="What its batch system calls it.")
    held_results = models.JSONField(null=True, help_text="What it could not send, and keeps.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["attempt", "rank"], name="one_allocation_per_rank"),
            models.CheckConstraint(
                condition=Q(desired="run", stop_reason="") | Q(desired="stop", stop_reason__gt=""),
                name="stopped_for_a_reason",
            ),
        ]
        # Each has a predicate of its own. Statistics that predate a burst call them all empty, and
        # PostgreSQL would then as soon scan the wrong one.
        indexes = [
            models.Index(fields=["node", "site"], condition=Q(ended_at=None), name="live_by_node"),
            models.Index(
                fields=["lease_expires_at"],
                condition=Q(lease_expires_at__isnull=False),
                name="leases",
            ),
            models.Index(
                fields=["node"], condition=Q(observed="start_failed"), name="failed_starts"
            ),
        ]

    @property
    def may_send_results_late(self) -> bool:
        """It said that it keeps some, or it was given up before it could say how it ended."""
        is_untold = self.observed in ("", "queued", "running")
        return bool(self.handed_out_at and (self.held_results or is_untold))

    @property
    def holding(self) -> HeldResults | None:
        return msgspec.convert(self.held_results, HeldResults) if self.held_results else None


class DeviceClaim(models.Model):
    """A live allocation's hold on a GPU, or on part of one. A trigger refuses to overbook it."""

    allocation = models.ForeignKey(
        Allocation, models.CASCADE, related_name="claims", db_constraint=False
    )
    gpu = models.ForeignKey(Gpu, models.PROTECT, related_name="claims")
    share_mib = models.PositiveIntegerField(null=True, help_text="Empty for the whole GPU.")


class PastUsage(models.Model):
    """One day's GPU time of jobs that have been pruned."""

    day = models.DateTimeField()
    project = models.ForeignKey(Project, models.PROTECT, related_name="+", db_index=False)
    site = models.ForeignKey(Site, models.PROTECT, related_name="+", db_index=False)
    model = models.TextField()
    gpu_seconds = models.FloatField()
    attempts = models.IntegerField(help_text="Those that started on this day.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["day", "project", "site", "model"], name="one_total")
        ]


class Tally(models.Model):
    """Signed counts that a trigger appends as jobs change state. They sum to the true counts."""

    project = models.ForeignKey(Project, **_LOOSE)
    state = models.TextField()
    jobs = models.BigIntegerField()


class Submission(models.Model):
    """Remembers an `Idempotency-Key`, so that a repeated request creates nothing."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, db_index=False)
    key = models.TextField()
    digest = models.TextField()
    job_ids = ArrayField(models.BigIntegerField(), default=list)
    made_at = models.DateTimeField(db_default=Now(), db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "key"], name="key_used_once")]
