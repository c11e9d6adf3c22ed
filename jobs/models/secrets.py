from django.conf import settings
from django.db import models

from jobs.models.jobs import Allocation


class Secret(models.Model):
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="secrets", db_index=False
    )
    name = models.CharField(max_length=255)
    ciphertext = models.TextField()
    set_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "name"], name="one_secret_by_name")]


class SecretGrant(models.Model):
    """The secrets that a live allocation was given, encrypted together."""

    allocation = models.OneToOneField(Allocation, models.CASCADE, primary_key=True)
    ciphertext = models.TextField()
