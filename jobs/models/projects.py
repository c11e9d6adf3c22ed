"""Projects, and the sites that take them."""

from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models, transaction
from django.db.models import Q

from core import changes
from core.callers import Caller
from core.models import Topic, validate_name
from gpubroker.errors import InvalidInput
from jobs.requirements.quotas import read_model_quotas
from sites.models import Site

DEFAULT_PROJECT = "default"


def validate_model_quotas(value: object) -> None:
    try:
        read_model_quotas(value)
    except InvalidInput as error:
        raise ValidationError(f"{error}") from None


class ProjectQuerySet(models.QuerySet["Project"]):
    def visible_to(self, caller: Caller) -> ProjectQuerySet:
        return self if caller.is_admin else self.filter(pk__in=caller.projects.values())


class Project(models.Model):
    """The unit of fair share and of quotas."""

    name = models.CharField(max_length=253, unique=True, validators=[validate_name])
    weight = models.FloatField(
        default=1,
        validators=[MinValueValidator(0.001), MaxValueValidator(1_000_000)],
        help_text="When projects compete, each gets GPUs in proportion to this.",
    )
    max_gpus = models.PositiveIntegerField(
        "GPU quota", null=True, blank=True, help_text="The most GPUs in use at once."
    )
    model_quotas = models.JSONField(
        default=dict,
        blank=True,
        validators=[validate_model_quotas],
        help_text='The most GPUs of each model in use at once, as in {"H100": 2, "T4": 8}.',
    )
    max_storage_mib = models.PositiveIntegerField(
        "storage quota (MiB)",
        null=True,
        blank=True,
        default=100 << 10,
        help_text="The most that its uploads, outputs and checkpoints may take.",
    )
    trusted_sites = models.ManyToManyField(
        Site,
        blank=True,
        related_name="trusted_by",
        help_text="Its jobs, with their files and secrets, go only to these. None means any site.",
    )
    members = models.ManyToManyField(settings.AUTH_USER_MODEL, blank=True, related_name="projects")

    objects = ProjectQuerySet.as_manager()

    class Meta:
        ordering = ["name"]
        constraints = [
            # PostgreSQL sorts NaN above every number.
            models.CheckConstraint(condition=Q(weight__range=(0.001, 1e6)), name="usable_weight")
        ]

    def __str__(self) -> str:
        return self.name

    @transaction.atomic
    def save(self, *args: Any, **kwargs: Any) -> None:
        super().save(*args, **kwargs)
        changes.record(Topic.PROJECT, [self.pk])

    @property
    def quota_bytes(self) -> int | None:
        return None if self.max_storage_mib is None else self.max_storage_mib << 20

    @property
    def stored_bytes(self) -> int:
        return self.storage.used_bytes if hasattr(self, "storage") else 0


class Admission(models.Model):
    """A site with any of these takes only those projects. A site with none takes all."""

    site = models.ForeignKey(Site, models.CASCADE, related_name="admissions", db_index=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["site", "project"], name="admitted_once")]
