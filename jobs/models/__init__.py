"""The app's models. Import them from here."""

from jobs.models.files import Discarded, FileSet, FileSetQuerySet, LogChunk, Part, Piece, Storage
from jobs.models.jobs import (
    Allocation,
    Attempt,
    Dependency,
    DeviceClaim,
    Job,
    JobQuerySet,
    PastUsage,
    Submission,
    Tally,
)
from jobs.models.projects import DEFAULT_PROJECT, Admission, Project, validate_model_quotas
from jobs.models.secrets import Secret, SecretGrant

__all__ = [
    "DEFAULT_PROJECT",
    "Admission",
    "Allocation",
    "Attempt",
    "Dependency",
    "DeviceClaim",
    "Discarded",
    "FileSet",
    "FileSetQuerySet",
    "Job",
    "JobQuerySet",
    "LogChunk",
    "Part",
    "PastUsage",
    "Piece",
    "Project",
    "Secret",
    "SecretGrant",
    "Storage",
    "Submission",
    "Tally",
    "validate_model_quotas",
]
