"""What jobs start from, print and return."""

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from core.callers import Caller
from jobs.files.store import piece_key
from jobs.models.jobs import Attempt, Job
from jobs.models.projects import Project


class Storage(models.Model):
    """The total size of a project's pieces. Its row is also the lock for the project's files."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True)
    used_bytes = models.BigIntegerField(default=0)


class Piece(models.Model):
    """An object that is in the file store, or is expected there. Projects share none."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="+", db_index=False)
    digest = models.CharField(max_length=64)
    size = models.IntegerField()
    # Random, so that bytes which are sent again get a key that is not about to be deleted.
    suffix = models.CharField(max_length=8)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="stored_once")]

    @property
    def key(self) -> str:
        return piece_key(self.project_id, self.digest, self.suffix)


class FileSetQuerySet(models.QuerySet["FileSet"]):
    def visible_to(self, caller: Caller) -> FileSetQuerySet:
        own = Q(project__in=caller.projects.values()) | Q(owner=caller.user_id, kind="upload")
        return self if caller.is_admin else self.filter(own)

    def stored(self) -> FileSetQuerySet:
        return self.filter(stored_at__isnull=False)

    def uploads_of(self, user_id: int | None) -> FileSetQuerySet:
        return self.stored().filter(kind=FileSet.Kind.UPLOAD, owner=user_id or 0)

    def latest_first(self) -> FileSetQuerySet:
        """What an earlier attempt sends late does not displace a later attempt's."""
        return self.order_by("-attempt_id", "-stored_at")


class FileSet(models.Model):
    """An upload, an attempt's outputs, or a checkpoint. Only `jobs.files.sets` deletes one."""

    class Kind(models.TextChoices):
        UPLOAD = "upload"
        OUTPUTS = "outputs"
        CHECKPOINT = "checkpoint"
        CUT_OFF = "cut_off"  # a checkpoint that may be half written

    kind = models.TextField(choices=Kind)
    project = models.ForeignKey(Project, models.PROTECT, related_name="+")
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, related_name="+", db_index=False
    )
    name = models.TextField(blank=True)
    digest = models.CharField(max_length=64, help_text="Tells one set from another.")
    job = models.ForeignKey(Job, models.PROTECT, null=True, related_name="file_sets")
    attempt = models.ForeignKey(Attempt, models.PROTECT, null=True, related_name="+")
    manifest = models.ForeignKey(Piece, models.DO_NOTHING, related_name="+")
    pieces = models.ManyToManyField(Piece, through="Part", related_name="+")
    files = models.IntegerField()
    size = models.BigIntegerField()

    offered_at = models.DateTimeField(db_default=Now(), db_index=True)
    confirmed_to = models.BigIntegerField(default=0, help_text="Pieces up to this id have arrived.")
    stored_at = models.DateTimeField(null=True, help_text="Empty until all of it has arrived.")
    read_at = models.DateTimeField(null=True, help_text="Kept only for a checkpoint.")

    objects = FileSetQuerySet.as_manager()

    class Meta:
        verbose_name = "file set"
        indexes = [models.Index(fields=["owner", "digest"], name="file_sets_by_digest")]

    def __str__(self) -> str:
        return f"file set {self.pk}"

    @property
    def upload(self) -> str | None:
        """What a job calls it."""
        return self.digest if self.kind == self.Kind.UPLOAD else None


class Part(models.Model):
    """A set needs this piece. Its manifest says where."""

    file_set = models.ForeignKey(FileSet, models.CASCADE, related_name="parts", db_index=False)
    piece = models.ForeignKey(Piece, models.DO_NOTHING, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["file_set", "piece"], name="needed_once")]


class Discarded(models.Model):
    """An object that nothing needs, and that has yet to be deleted from the file store."""

    key = models.TextField()
    due_at = models.DateTimeField(db_default=Now(), db_index=True)
    was_deleted = models.BooleanField(default=False)


class LogChunk(models.Model):
    """Bytes `start` to `end` of what an attempt printed."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="+", db_index=False)
    start = models.BigIntegerField()
    end = models.BigIntegerField()
    data = models.BinaryField()
    made_at = models.DateTimeField(db_default=Now(), db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "start"], name="logged_once")]
