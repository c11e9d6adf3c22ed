"""What a job has printed and returned."""

from typing import Annotated

from django.http import HttpResponse, HttpResponseBase
from msgspec import Meta
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.schema import documented
from core.api.views import query
from gpubroker.decoding import Strict
from gpubroker.protocol import files as wire
from jobs import logs
from jobs.api.file_sets import shown
from jobs.api.jobs import JobLookup
from jobs.api.transfers import as_zip
from jobs.files.of_jobs import returned
from jobs.models import FileSet


class LogQuery(Strict, frozen=True):
    after: Annotated[str, Meta(pattern=r"^[0-9]{1,18}\.[0-9]{1,18}$")] = "0.0"


class ResultsQuery(Strict, frozen=True):
    kind: wire.ResultKind = "outputs"


class JobFilesEndpoint(JobLookup):
    @documented(gives_raw="text/plain", query=LogQuery)
    @action(["GET"], detail=True)
    def log(self, request: Request, pk: str) -> HttpResponse:
        """Up to 2 MiB of the job's output.

        Pass the `Log-Position` header back as `after` for more, until `Log-Finished` is `true`.
        """
        job = self.get_object()
        page = logs.read(job, self.caller, *map(int, query(request, LogQuery).after.split(".")))
        headers = {
            "Log-Position": f"{page.attempt_id}.{page.offset}",
            "Log-Finished": f"{page.is_last}".lower(),
            "Job-State": job.state,
        }
        return HttpResponse(page.data, "text/plain; charset=utf-8", headers=headers)

    @documented(gives_raw="application/zip")
    @action(["GET"], detail=True)
    def outputs(self, request: Request, pk: str) -> HttpResponseBase:
        """The files that the job declared as `outputs`, as a zip archive."""
        return as_zip(self._returned("outputs"))

    @documented(gives_raw="application/zip")
    @action(["GET"], detail=True)
    def checkpoint(self, request: Request, pk: str) -> HttpResponseBase:
        """The job's latest checkpoint, as a zip archive."""
        return as_zip(self._returned("checkpoint"))

    @documented(gives=wire.FileSet, query=ResultsQuery)
    @action(["GET"], detail=True)
    def results(self, request: Request, pk: str) -> Response:
        """The file set that holds the job's outputs or checkpoint, to fetch through `/files`."""
        return Response(shown(self._returned(query(request, ResultsQuery).kind)))

    def _returned(self, kind: str) -> FileSet:
        job = self.get_object()
        self.require(self.caller.belongs_to(job.project_id), "the job's project")
        return returned(job, kind)
