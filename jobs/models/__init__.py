"""The app's models. Import them from here."""

from jobs.models.files import LogChunk, Outputs, Upload
from jobs.models.jobs import (
    Allocation,
    Attempt,
    DeviceClaim,
    Job,
    JobQuerySet,
    PastUsage,
    Submission,
    Tally,
)
from jobs.models.projects import DEFAULT_PROJECT, Admission, Project, validate_model_quotas

__all__ = [
    "DEFAULT_PROJECT",
    "Admission",
    "Allocation",
    "Attempt",
    "DeviceClaim",
    "Job",
    "JobQuerySet",
    "LogChunk",
    "Outputs",
    "PastUsage",
    "Project",
    "Submission",
    "Tally",
    "Upload",
    "validate_model_quotas",
]
