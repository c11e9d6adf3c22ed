"""The three database views that alone define what is live and free.

Brokerage, the API, the admin and the metrics all read them. Their SQL is in
broker/migrations/0002_availability.py.
"""

from django.db import models

from sites.models.fleet import Gpu, Node, Site, StoredClass


class NodeStatus(models.Model):
    """Whether a node is live, and whether it takes work."""

    node = models.OneToOneField(Node, models.DO_NOTHING, primary_key=True, related_name="status")
    site = models.ForeignKey(Site, models.DO_NOTHING, related_name="+")
    is_live = models.BooleanField(help_text="Its last report has not expired.")
    expires_at = models.DateTimeField()
    closed_because = models.TextField(help_text="Why it takes no work, whatever its site's state.")
    is_enrolled = models.BooleanField()
    has_name_clash = models.BooleanField()
    attended_until = models.DateTimeField(null=True, help_text="Set if something syncs for it.")

    class Meta:
        managed = False


class GpuStatus(models.Model):
    """Whether a GPU is free."""

    gpu = models.OneToOneField(Gpu, models.DO_NOTHING, primary_key=True, related_name="status")
    state = models.TextField(
        help_text="free, busy or out_of_service; empty if a batch system knows."
    )
    withheld_because = models.TextField(help_text="What is wrong with the device itself.")
    closed_because = models.TextField(help_text="That, or what is wrong with its node or site.")

    class Meta:
        managed = False


class Summary(models.Model):
    """One row for each site and class of GPU. Each GPU is free, busy or out of service."""

    site = models.ForeignKey(Site, models.DO_NOTHING, related_name="summary")
    gpu_class = models.ForeignKey(StoredClass, models.DO_NOTHING, related_name="+")
    nodes = models.IntegerField(help_text="Live nodes.")
    gpus = models.IntegerField(help_text="In the last reports of those nodes.")
    in_service = models.IntegerField()
    free = models.IntegerField()
    busy = models.IntegerField(help_text="At a batch site, as many as our jobs have asked for.")
    out_of_service = models.IntegerField(help_text="Missing GPUs and silent nodes' count too.")
    reported_at = models.DateTimeField()

    class Meta:
        managed = False
        verbose_name_plural = "GPU summary"
