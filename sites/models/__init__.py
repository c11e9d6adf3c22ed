"""The app's models. Import them from here."""

from sites.models.availability import GpuStatus, NodeStatus, Summary
from sites.models.fleet import (
    Executor,
    Flag,
    Gpu,
    Node,
    NodeMapEntry,
    PilotHost,
    Report,
    Site,
    Snapshot,
    StoredClass,
)

__all__ = [
    "Executor",
    "Flag",
    "Gpu",
    "GpuStatus",
    "Node",
    "NodeMapEntry",
    "NodeStatus",
    "PilotHost",
    "Report",
    "Site",
    "Snapshot",
    "StoredClass",
    "Summary",
]
