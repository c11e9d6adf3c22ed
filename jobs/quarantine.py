"""Takes a node out of service when different jobs keep failing to start on it."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from core import changes
from core.models import Topic
from jobs.models import Allocation, Attempt
from sites import actions
from sites.models import Node

JOBS_TO_QUARANTINE = 3
_REMEMBERED_FOR = timedelta(days=1)
_FAILURES_READ = 500
_BROUGHT = ("workdir", "image", "upload", "inputs", "secrets")

_failed_starts = Allocation.objects.filter(observed="start_failed", desired="run")


def note_failures(node_id: int, job_ids: Collection[int], at: datetime) -> None:
    """Judge the node, and again any that these same jobs helped to quarantine."""
    _set_failing_since(Node.objects.filter(pk=node_id, failing_since=None), node_id, at)
    accused = _failed_starts.filter(attempt__job__in=job_ids).values("node")
    others = Node.objects.filter(pk__in=accused).exclude(quarantine_reason="").exclude(pk=node_id)
    for each in [*others.values_list("pk", flat=True), node_id]:
        _judge(each)


def note_a_start(node_id: int) -> None:
    """The node's run of failures is over."""
    _set_failing_since(Node.objects.filter(pk=node_id, quarantine_reason=""), node_id, None)


@transaction.atomic
def _set_failing_since(node: QuerySet[Node], node_id: int, at: datetime | None) -> None:
    if node.update(failing_since=at):
        changes.record(Topic.NODE, [node_id], wake=False)


@transaction.atomic
def _judge(node_id: int) -> None:
    failing = Node.objects.filter(pk=node_id).exclude(failing_since=None)
    for node in failing.select_for_update(no_key=True):
        proven, unproven = _evidence(node)
        failures = proven + unproven
        if node.quarantine_reason:
            if len(failures) < JOBS_TO_QUARANTINE:
                actions.quarantine(node, "")
        elif len(failures if _may_be_the_nodes_fault(node) else proven) >= JOBS_TO_QUARANTINE:
            jobs = ", ".join(sorted(f"{each.job_id}" for each in failures[:JOBS_TO_QUARANTINE]))
            actions.quarantine(node, f"jobs {jobs} {failures[0].attempt.message}")


def _evidence(node: Node) -> tuple[list[Allocation], list[Allocation]]:
    """Its failed starts of jobs that have started somewhere, and of jobs that may yet do so.

    A job that has also failed elsewhere proves nothing until it starts somewhere. Nor does one
    that brings a workdir, image, files or secrets, any of which may be its own mistake.
    """
    failures = _failed_starts.filter(node=node, ended_at__gte=node.failing_since).annotate(
        has_started=Exists(Attempt.objects.filter(job=OuterRef("job")).exclude(started_at=None)),
        failed_elsewhere=Exists(
            _failed_starts.filter(attempt__job=OuterRef("job")).exclude(node=node)
        ),
    )
    if not node.quarantine_reason:
        failures = failures.filter(ended_at__gt=timezone.now() - _REMEMBERED_FOR)
    proven: dict[int, Allocation] = {}
    unproven: dict[int, Allocation] = {}
    for failure in failures.select_related("job", "attempt").order_by("-ended_at")[:_FAILURES_READ]:
        brings = any(failure.job.request.get(name) for name in _BROUGHT)
        if failure.has_started:
            proven.setdefault(failure.job_id, failure)
        elif not (brings or failure.failed_elsewhere):
            unproven.setdefault(failure.job_id, failure)
    return [*proven.values()], [*unproven.values()]


def _may_be_the_nodes_fault(node: Node) -> bool:
    """When half of a site looks broken, it is more likely that the jobs are."""
    at_site = Node.objects.filter(site=node.site_id)
    return at_site.exclude(quarantine_reason="").count() < max(1, at_site.count() // 2)
