"""Code in; logs and results out."""

import hashlib
from contextlib import suppress
from typing import Annotated

import msgspec
from django.http import Http404, HttpResponse
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from msgspec import Meta, Struct
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import raw_body
from core.api.schema import documented
from core.api.views import Endpoint, query
from gpubroker import archives
from gpubroker.decoding import Strict
from gpubroker.errors import Conflict
from gpubroker.protocol.sync import Assignment
from jobs import logs
from jobs.api.jobs import JobLookup
from jobs.models import Allocation, Outputs, Upload
from jobs.sync import assignment_of
from sites.api.sites import acting_as, own_site

_RAW = {"application/octet-stream": OpenApiTypes.BINARY}


class Uploaded(Struct):
    id: str
    files: int


class LogQuery(Strict, frozen=True):
    after: Annotated[str, Meta(pattern=r"^[0-9]{1,18}\.[0-9]{1,18}$")] = "0.0"


class LogOffset(Strict, frozen=True, omit_defaults=False):
    offset: Annotated[int, Meta(ge=0, le=2**60)] = 0


class UploadEndpoint(Endpoint[Upload]):
    @documented(request=_RAW, gives=Uploaded, status=201)
    def create(self, request: Request) -> Response:
        """A zip archive, to name as `upload` in your jobs. Sending it again is harmless."""
        self.require(self.caller.may_submit, "a member of a project")
        data = raw_body(request, archives.MOST_BYTES)
        files, digest = len(archives.names_in(data)), hashlib.sha256(data).hexdigest()
        Upload.objects.bulk_create(
            [
                Upload(
                    user_id=self.caller.user_id or 0,
                    digest=digest,
                    data=data,
                    sent_at=timezone.now(),
                )
            ],
            update_conflicts=True,
            unique_fields=["user", "digest"],
            update_fields=["sent_at"],
        )
        return Response(Uploaded(digest, files), 201)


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
    def outputs(self, request: Request, pk: str) -> HttpResponse:
        """The files that the job declared as `outputs`, as a zip archive."""
        job = self.get_object()
        self.require(self.caller.belongs_to(job.project_id), "the job's project")
        if not job.as_submitted.outputs:
            raise Http404(f"{job} declared no outputs")
        if stored := Outputs.objects.filter(attempt=job.attempt_id or 0).first():
            return HttpResponse(stored.data, "application/zip")
        if not job.finished_at:
            raise Conflict(f"{job} is still {job.state}")
        raise Http404(f"{job} returned no outputs ({job.outcome}); its log may say why")


class AttemptFilesEndpoint(Endpoint[Allocation]):
    """For the executor that has a live allocation of the attempt."""

    queryset = Allocation.objects.none()
    lookup_value_regex = "[0-9]{1,18}"

    def get_object(self) -> Allocation:
        site, attempt_id = own_site(self, self.kwargs["site"]), self.kwargs["pk"]
        refusal: Exception = self.not_found(attempt_id, "live attempt")
        for allocation in Allocation.objects.filter(attempt=attempt_id, site=site, ended_at=None):
            try:
                executor = acting_as(self, site, allocation.node_name)
            except PermissionDenied as error:
                refusal = error
            else:
                if allocation.handed_to in ("", executor and executor.instance):
                    return allocation
        raise refusal

    @documented(gives=Assignment)
    def retrieve(self, request: Request, site: str, pk: str) -> Response:
        """What a sync said to start, for an executor that can no longer read its own copy."""
        allocation = self.get_object()
        if allocation.handed_out_at:
            with suppress(msgspec.DecodeError):
                return Response(assignment_of(allocation, allocation.lease_expires_at))
        raise self.not_found(pk, "assignment for the attempt")

    @documented(gives_raw="application/zip")
    @action(["GET"], detail=True)
    def upload(self, request: Request, site: str, pk: str) -> HttpResponse:
        job = self.get_object().job
        if upload := Upload.objects.filter(
            user=job.submitter_id, digest=job.as_submitted.upload or ""
        ).first():
            return HttpResponse(upload.data, "application/zip")
        raise Http404(f"{job} has no upload")

    @documented(request=_RAW, gives=LogOffset, query=LogOffset)
    @action(["POST"], detail=True, write_parameters=["offset"])
    def log(self, request: Request, site: str, pk: str) -> Response:
        """Output that starts at `offset`. The answer is the offset to send from next."""
        attempt_id, offset = self.get_object().attempt_id, query(request, LogOffset).offset
        return Response(LogOffset(logs.append(attempt_id, offset, raw_body(request))))

    @documented(request=_RAW, status=204)
    @action(["PUT"], detail=True)
    def outputs(self, request: Request, site: str, pk: str) -> Response:
        attempt_id, data = self.get_object().attempt_id, raw_body(request, archives.MOST_BYTES)
        archives.names_in(data)
        Outputs.objects.update_or_create({"data": data}, attempt_id=attempt_id)
        return Response(status=204)
