from collections.abc import Sequence
from typing import Annotated, Any, Literal

from django.db.models.expressions import RawSQL
from django_filters import BooleanFilter, FilterSet, MultipleChoiceFilter
from drf_spectacular.utils import OpenApiParameter
from msgspec import Meta, Struct
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body
from core.api.lists import ByName, PagesOfBoundedSize
from core.api.schema import documented, one_or_many, schema_of
from core.api.views import Endpoint, query
from gpubroker.decoding import Id, Line, Name, Strict, convert, read_each
from gpubroker.errors import Conflict, in_field
from gpubroker.protocol import jobs as wire
from jobs import tallies
from jobs.lifecycle import actions
from jobs.models import Job, JobQuerySet, Project
from jobs.records import StoredJob, read_jobs
from jobs.requirements.request import JobRequest
from jobs.requirements.requirement import to_stored
from jobs.submission import MOST_JOBS_AT_ONCE, Checker, NewJob, submit, submit_once

# Only a request that PostgreSQL has compressed must be opened to be measured.
_REQUEST_BYTES = RawSQL(
    """CASE WHEN pg_column_compression(request) IS NULL THEN pg_column_size(request)
       ELSE octet_length(request::text) END""",
    (),
)


class JobIds(Strict, frozen=True):
    ids: Annotated[tuple[Id, ...], Meta(max_length=100_000)]


class Cancelled(Struct):
    cancelled: list[int]
    already_finished: list[int]
    not_found: list[int]


class Settlement(Strict, frozen=True):
    """`lost` returns the job to the queue if it has attempts left."""

    state: Literal["succeeded", "failed", "lost"]


class CountsQuery(Strict, frozen=True):
    project: Name | None = None


class JobFilters(FilterSet):  # type: ignore[misc]
    state = MultipleChoiceFilter(choices=Job.State.choices, distinct=False)
    site = ByName("site")
    project = ByName("project")
    submitter = ByName("submitter", "username")
    flagged = BooleanFilter(method="by_flag", label="Its gateway has fallen silent.")

    def by_flag(self, jobs: JobQuerySet, name: str, flagged: bool) -> JobQuerySet:
        return jobs.flagged() if flagged else jobs.exclude(pk__in=Job.objects.flagged())


class JobLookup(Endpoint[Job]):
    lookup_value_regex = "[0-9]{1,18}"
    noun = "job"

    def get_queryset(self) -> JobQuerySet:
        self.require(self.caller.site_id is None, "a user")
        return Job.objects.visible_to(self.caller)


class JobEndpoint(JobLookup):
    filterset_class = JobFilters
    ordering = "-id"
    pagination_class = PagesOfBoundedSize

    @documented(
        takes=one_or_many(JobRequest),
        gives={"oneOf": [schema_of(wire.Job), schema_of(list[wire.JobState])]},
        status=201,
        parameters=[OpenApiParameter("Idempotency-Key", location="header")],
    )
    def create(self, request: Request) -> Response:
        """Submit one job, or a list, all or nothing. A job that nothing can run yet waits."""
        checker, body = Checker(self.caller), json_body(request)
        many = isinstance(body, list)
        check = checker.runnable
        jobs = read_each(body, check, MOST_JOBS_AT_ONCE) if many else [check(body)]
        if key := request.META.get("HTTP_IDEMPOTENCY_KEY"):
            return Response(self._submit_once(jobs, key, many), 201)
        ids, at = submit(jobs, self.caller)
        if many:
            return Response([wire.JobState(each, Job.State.PENDING) for each in ids], 201)
        [job], by = jobs, self.caller
        asked = (job.request, to_stored(job.requirement), at)
        stored = StoredJob(
            ids[0], "pending", job.project_id, job.project, by.user_id, by.name, *asked
        )
        return Response(stored.summary(by), 201)

    def _submit_once(self, jobs: Sequence[NewJob], key: str, many: bool) -> object:
        with in_field("Idempotency-Key"):
            key = convert(key, Line)
        ids = submit_once(jobs, self.caller, key)
        stored = self.get_queryset().filter(pk__in=ids)
        if many:
            return [wire.JobState(*row) for row in stored.order_by("pk").values_list("pk", "state")]
        return read_jobs(ids)[0].summary(self.caller)

    @documented(gives=wire.Job, operation_id="jobs_list", filters=True)
    def list(self, request: Request) -> Response:
        """The jobs of your projects and at the sites that you manage, newest first."""
        rows = self.filter_queryset(self.get_queryset()).values("id", size=_REQUEST_BYTES)
        page: Any = self.paginate_queryset(rows)
        jobs = read_jobs([row["id"] for row in page])
        return self.get_paginated_response([job.summary(self.caller) for job in jobs])

    @documented(gives=wire.JobDetail)
    def retrieve(self, request: Request, pk: str) -> Response:
        self.require(self.caller.site_id is None, "a user")
        for job in read_jobs([int(pk)]):
            if self.caller.belongs_to(job.project_id) or self.caller.manages(job.site_id or 0):
                return Response(job.detail(self.caller))
        raise self.not_found(pk, self.noun)

    @documented(gives=dict[Job.State, int], query=CountsQuery)
    @action(["GET"], detail=False)
    def counts(self, request: Request) -> Response:
        """How many of your projects' jobs are in each state."""
        self.require(self.caller.site_id is None, "a user")
        ids = None if self.caller.is_admin else [*self.caller.projects.values()]
        if name := query(request, CountsQuery).project:
            ids = [
                *Project.objects.visible_to(self.caller)
                .filter(name=name)
                .values_list("pk", flat=True)
            ]
        return Response(tallies.counts(ids))

    @documented(gives=wire.JobDetail)
    @action(["POST"], detail=True)
    def cancel(self, request: Request, pk: str) -> Response:
        """Cancelling twice is harmless. A job that has succeeded or failed gives 409."""
        actions.cancel(Job.objects.filter(pk=self.get_object().pk), self.actor)
        [job] = read_jobs([int(pk)])
        if job.state != "cancelled":
            raise Conflict(f"job {pk} has already {job.state}")
        return Response(job.detail(self.caller))

    @documented(takes=JobIds, gives=Cancelled, operation_id="jobs_cancel_many")
    @action(["POST"], detail=False, url_path="cancel")
    def cancel_many(self, request: Request) -> Response:
        jobs = self.get_queryset()
        ids = set(convert(json_body(request), JobIds).ids)
        visible = jobs.filter(pk__in=ids)
        found = set(visible.values_list("pk", flat=True))
        cancelled = actions.cancel(visible, self.actor)
        return Response(Cancelled(cancelled, sorted(found - {*cancelled}), sorted(ids - found)))

    @documented(takes=Settlement, gives=wire.JobDetail)
    @action(["POST"], detail=True)
    def settle(self, request: Request, pk: str) -> Response:
        """Say what became of a flagged attempt, whose gateway has fallen silent."""
        job = self.get_object()
        self.require(self.caller.manages(job.site_id or 0), "the site's managers")
        actions.settle(job, convert(json_body(request), Settlement).state, self.actor)
        return Response(read_jobs([job.pk])[0].detail(self.caller))
