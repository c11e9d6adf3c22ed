"""Sites, their nodes, GPUs and executors, and what was reported of them."""

from collections.abc import Collection, Iterator
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal

import msgspec
from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models, transaction
from django.db.models import Case, Q, When
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from core import changes, sql
from core.callers import Caller
from core.heartbeats import Downtime
from core.models import Topic, validate_name
from gpubroker.hardware.classes import GpuClass

Flag = Literal[
    "silent",
    "quarantined",
    "unavailable",
    "name_clash",
    "unknown_model",
    "missing_gpus",
    "unhealthy",
]

_DURATION = [MinValueValidator(1), MaxValueValidator(10 * 365 * 86_400)]


class SiteQuerySet(models.QuerySet["Site"]):
    def visible_to(self, caller: Caller) -> SiteQuerySet:
        return self if caller.sees_every_site else self.filter(pk__in=caller.own_site_ids)


class Site(models.Model):
    """What a site declares of itself. What its nodes report is kept apart."""

    class State(models.TextChoices):
        ONLINE = "online"
        DRAINING = "draining"
        OFFLINE = "offline"

    class PlacementMode(models.TextChoices):
        DEVICE = "device", "device: the broker picks the node and GPUs"
        SITE = "site", "site: the site's batch system picks"

    name = models.CharField(max_length=253, unique=True, validators=[validate_name])
    state = models.CharField(max_length=16, choices=State, default=State.ONLINE)
    placement = models.CharField(max_length=16, choices=PlacementMode, default=PlacementMode.DEVICE)
    gpu_capable = models.BooleanField(
        "GPU capable", default=False, help_text="Without this no GPU job is sent here."
    )
    gpu_only = models.BooleanField("GPU only", default=False, help_text="Refuse CPU-only jobs.")
    sharing = models.BooleanField(default=True, help_text="Let jobs take part of a GPU.")
    has_apptainer = models.BooleanField(
        "has Apptainer",
        default=False,
        help_text="With site placement, whether the batch nodes can run a job's image.",
    )
    max_gpus = models.PositiveIntegerField(
        "GPU cap", null=True, blank=True, help_text="The most GPUs in use at once."
    )
    max_cpu_jobs = models.PositiveIntegerField(
        "CPU job cap",
        default=100,
        help_text="With site placement, the most CPU-only jobs in the batch system at once.",
    )
    report_ttl_s = models.PositiveIntegerField(
        "report lifetime (s)",
        null=True,
        blank=True,
        validators=_DURATION,
        help_text="A node silent for this long takes no work. "
        "The default is 10 minutes with device placement, and 30 days with site placement.",
    )
    ttl_s = models.GeneratedField(
        expression=Coalesce(
            "report_ttl_s", Case(When(placement="device", then=600), default=30 * 86_400)
        ),
        output_field=models.IntegerField(),
        db_persist=True,
    )
    lease_s = models.PositiveIntegerField(
        "lease (s)",
        default=2400,
        validators=_DURATION,
        help_text="An attempt that no sync mentions for this long is lost.",
    )
    max_grace_s = models.PositiveIntegerField(
        "longest grace (s)",
        default=600,
        validators=[MaxValueValidator(86_400)],
        help_text="The most time that a job gets between TERM and KILL, whatever it asks for.",
    )
    facility = models.CharField(
        max_length=253, blank=True, help_text="What PanDA's pilot calls the site of this queue."
    )
    managers = models.ManyToManyField(
        settings.AUTH_USER_MODEL, blank=True, related_name="managed_sites"
    )
    synced_at = models.DateTimeField(null=True, editable=False)

    objects = SiteQuerySet.as_manager()

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @transaction.atomic
    def save(self, *args: Any, **kwargs: Any) -> None:
        super().save(*args, **kwargs)
        self.refresh_from_db(fields=["ttl_s"])
        changes.record(Topic.SITE, [self.pk])

    @classmethod
    def named(cls, name: str) -> Site | None:
        return next(iter(sql.instances(cls, "name = %(name)s", name=name)), None)

    @property
    def ttl(self) -> timedelta:
        return timedelta(seconds=self.ttl_s)


class Node(models.Model):
    """A worker node: the merge of its reports, and what the site decided about it."""

    class State(models.TextChoices):
        ONLINE = "online"
        DRAINING = "draining"

    site = models.ForeignKey(Site, models.CASCADE, related_name="nodes", db_index=False)
    name = models.CharField(max_length=253)
    state = models.CharField(max_length=16, choices=State, default=State.ONLINE)
    quarantine_reason = models.TextField(blank=True)
    failing_since = models.DateTimeField(null=True, help_text="No job has started on it since.")
    synced_at = models.DateTimeField(null=True, help_text="Without an enrolled agent. Not exact.")

    source = models.CharField(max_length=16)
    reported_at = models.DateTimeField()
    cpu_milli = models.IntegerField(null=True)
    memory_mib = models.IntegerField(null=True)
    cpu_arch = models.TextField(blank=True)
    runtimes = models.JSONField(default=list, help_text="Its container runtimes.")
    unavailable = models.TextField(blank=True, help_text="Why, by its report, it takes no work.")
    gpus_known = models.BooleanField(default=False, help_text="A report lists its GPUs, or none.")
    facts_digest = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["site", "name"], name="node_name_in_site")]

    def __str__(self) -> str:
        return self.name

    def flags(self, gpus: Collection[Gpu]) -> Iterator[Flag]:
        """What is wrong with it."""
        if not self.status.is_live:
            yield "silent"
        if self.quarantine_reason:
            yield "quarantined"
        if self.unavailable:
            yield "unavailable"
        if self.status.has_name_clash:
            yield "name_clash"
        if any(not (gpu.model_source or gpu.missing_since) for gpu in gpus):
            yield "unknown_model"
        if any(gpu.missing_since for gpu in gpus):
            yield "missing_gpus"
        if any(not gpu.healthy for gpu in gpus):
            yield "unhealthy"


class Executor(models.Model):
    """An enrolled agent or gateway. `sites.executors` says who may act as one.

    It is tied to its node by name, since the site's token may remove the node's row.
    """

    site = models.ForeignKey(Site, models.CASCADE, related_name="executors", db_index=False)
    node_name = models.CharField(max_length=253, blank=True, help_text="Empty for the gateway.")
    credential_digest = models.TextField()
    enrolled_at = models.DateTimeField(db_default=Now())

    session_digest = models.TextField(blank=True, help_text="Empty once it has signed off.")
    instance = models.TextField()
    boot = models.TextField(blank=True)
    host = models.TextField(blank=True)
    is_pilot = models.BooleanField(default=False)
    seen_at = models.DateTimeField(db_default=Now())

    clash = models.TextField(blank=True, help_text="The last other host to try its name.")
    clash_shown_until = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["site", "node_name"], name="enrolled_once")]

    def __str__(self) -> str:
        return f"the agent of {self.node_name}" if self.node_name else f"the gateway of {self.site}"

    @property
    def recent_clash(self) -> str:
        until = self.clash_shown_until
        return self.clash if until and until > timezone.now() else ""

    def quiet_for(self) -> timedelta:
        """Since it was last heard, without the time in which no web server could have heard it."""
        return timezone.now() - self.seen_at - Downtime(self.seen_at).since(self.seen_at)


class Report(models.Model):
    """The last thing that one source said of a node, in one format."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="reports", db_index=False)
    source = models.CharField(max_length=16)
    origin = models.CharField(max_length=32)
    body = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["node", "source", "origin"], name="latest_report")
        ]


class Snapshot(models.Model):
    """A node's facts, written whenever they change."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="snapshots")
    taken_at = models.DateTimeField(db_index=True)
    facts = models.JSONField()
    differences = models.JSONField()


class StoredClass(models.Model):
    """A `GpuClass`, stored once however many devices have it. Rows never change."""

    digest = models.TextField(unique=True)
    facts = models.JSONField()

    class Meta:
        verbose_name = "GPU class"

    @cached_property
    def value(self) -> GpuClass:
        return msgspec.convert(self.facts, GpuClass)


class Gpu(models.Model):
    """A device that can be allocated: a card, a vGPU or a MIG instance."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="gpus", db_index=False)
    device_id = models.TextField()
    position = models.SmallIntegerField()
    gpu_class = models.ForeignKey(StoredClass, models.PROTECT, related_name="+", db_index=False)
    model_source = models.CharField(max_length=16, blank=True)
    healthy = models.BooleanField()
    withdrawn_reason = models.TextField(blank=True)
    used_mib = models.IntegerField(null=True)
    outside_mib = models.IntegerField(default=0, help_text="In use, but not by our jobs.")
    appeared_at = models.DateTimeField()
    missing_since = models.DateTimeField(null=True)
    # The database keeps these two in step with allocations.
    bookings = models.IntegerField(default=0)
    released_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "GPU"
        constraints = [
            models.UniqueConstraint(fields=["node", "device_id"], name="device_id_on_node")
        ]
        indexes = [
            models.Index(
                fields=["node"],
                name="gpus_to_look_at",
                condition=Q(missing_since__isnull=False) | Q(model_source="") | Q(healthy=False),
            )
        ]

    def __str__(self) -> str:
        return self.device_id


class NodeMapEntry(models.Model):
    """The GPU model to assume for a node whose reports name none."""

    site = models.ForeignKey(Site, models.CASCADE, related_name="node_map", db_index=False)
    node_name = models.CharField(max_length=253, validators=[validate_name])
    model = models.CharField(max_length=255)

    class Meta:
        verbose_name_plural = "node map"
        constraints = [
            models.UniqueConstraint(fields=["site", "node_name"], name="one_model_per_node")
        ]


class PilotHost(models.Model):
    """What PanDA's pilots said of a host that is, or may turn out to be, in this site."""

    site = models.ForeignKey(Site, models.CASCADE, related_name="+")
    facility = models.CharField(max_length=253)
    node_name = models.CharField(max_length=253)
    confirmed = models.BooleanField(default=False, help_text="A node report named this site.")
    gpu_report = models.TextField(blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["facility", "node_name", "site"], name="pilot_host")
        ]
