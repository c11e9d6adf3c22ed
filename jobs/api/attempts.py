"""What an executor asks for and sends on behalf of an attempt that it was given."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec
from django.http import Http404, HttpResponseBase
from msgspec import Meta, Struct
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body, raw_body
from core.api.schema import documented
from core.api.views import Endpoint, query
from gpubroker.decoding import Strict, convert
from gpubroker.errors import InvalidInput
from gpubroker.protocol import files as wire
from gpubroker.protocol.sync import Assignment
from jobs import logs, secrets
from jobs.api.file_sets import Transferring
from jobs.api.transfers import RAW, as_zip, store_zip
from jobs.files import quota, sets
from jobs.files.of_jobs import starting_files
from jobs.models import Allocation, FileSet
from jobs.sync import assignment_of, needs_a_newer_executor
from sites.api.sites import acting_as, own_site


class LogOffset(Strict, frozen=True, omit_defaults=False):
    offset: Annotated[int, Meta(ge=0, le=2**60)] = 0


class ResultQuery(Struct, frozen=True):
    kind: wire.SentKind = "outputs"


class AttemptEndpoint(Endpoint[Allocation]):
    """For the executor that has a live allocation of the attempt."""

    queryset = Allocation.objects.none()
    lookup_value_regex = "[0-9]{1,18}"

    def get_object(self) -> Allocation:
        return _own_allocation(self, self.kwargs["pk"])

    @documented(gives=Assignment)
    def retrieve(self, request: Request, site: str, pk: str) -> Response:
        """What a sync said to start, for an executor that can no longer read its own copy."""
        found = self.get_object()
        if found.handed_out_at:
            with suppress(msgspec.DecodeError):
                return Response(assignment_of(found, found.site, found.lease_expires_at))
        raise self.not_found(pk, "assignment for the attempt")

    @documented(gives=list[wire.StartingFiles])
    @action(["GET"], detail=True)
    def inputs(self, request: Request, site: str, pk: str) -> Response:
        """The file sets to put in the job's directory, in order."""
        return Response(starting_files(self.get_object().job))

    @documented(gives=dict[str, str])
    @action(["GET"], detail=True)
    def secrets(self, request: Request, site: str, pk: str) -> Response:
        """The values of the job's secrets. The site's token alone does not open them."""
        allocation = self.get_object()
        self.require(bool(allocation.handed_to), "the enrolled executor that was given the job")
        return Response(secrets.granted_to(allocation), headers={"Cache-Control": "no-store"})

    @documented(request=RAW, gives=LogOffset, query=LogOffset)
    @action(["POST"], detail=True, write_parameters=["offset"])
    def log(self, request: Request, site: str, pk: str) -> Response:
        """Output that starts at `offset`. The answer is the offset to send from next."""
        attempt_id, offset = self.get_object().attempt_id, query(request, LogOffset).offset
        return Response(LogOffset(logs.append(attempt_id, offset, raw_body(request))))

    @documented(takes=wire.HeldResults, status=204)
    @action(["PUT"], detail=True, url_path="held-results")
    def hold(self, request: Request, site: str, pk: str) -> Response:
        """Say that some results could not be sent. They may then follow the attempt's end."""
        allocation = _own_allocation(self, pk, for_results=True)
        allocation.held_results = msgspec.to_builtins(convert(json_body(request), wire.HeldResults))
        allocation.save(update_fields=["held_results"])
        return Response(status=204)

    @documented(status=204)
    @hold.mapping.delete
    def release(self, request: Request, site: str, pk: str) -> Response:
        """Say that they have all been sent."""
        allocation = _own_allocation(self, pk, for_results=True)
        allocation.held_results = None
        allocation.save(update_fields=["held_results"])
        return Response(status=204)

    @documented(gives_raw="application/zip")
    @action(["GET"], detail=True)
    def upload(self, request: Request, site: str, pk: str) -> HttpResponseBase:
        """The job's `upload` as a zip archive, if it needs nothing else."""
        job = self.get_object().job
        if needs_a_newer_executor(job.as_submitted):
            raise InvalidInput("its executor is too old for inputs, checkpoints and secrets")
        for each in starting_files(job):
            return as_zip(FileSet.objects.get(pk=each.id))
        raise Http404(f"{job} has no upload")

    @documented(request=RAW, status=204)
    @action(["PUT"], detail=True)
    def outputs(self, request: Request, site: str, pk: str) -> Response:
        """The job's outputs as one zip archive."""
        store_zip(request, _new_results(self.get_object(), "outputs"))
        return Response(status=204)


class AttemptFileSetEndpoint(Transferring):
    """Fetches what the attempt starts from, and sends its outputs and checkpoints."""

    queryset = FileSet.objects.none()
    write_parameters = ["kind"]

    def being_sent(self) -> FileSet:
        allocation = _own_allocation(self, self.kwargs["attempt"], for_results=True)
        return self._among(FileSet.objects.filter(attempt=allocation.attempt_id))

    def readable(self) -> FileSet:
        job = _own_allocation(self, self.kwargs["attempt"]).job
        inputs = FileSet.objects.filter(pk__in=[each.id for each in starting_files(job)])
        return self._among(inputs | job.file_sets.filter(kind=FileSet.Kind.CHECKPOINT))

    @documented(takes=wire.Manifest, gives=wire.Transfer, query=ResultQuery)
    def create(self, request: Request, site: str, attempt: str) -> Response:
        """Offer outputs or a checkpoint. The answer has links for the missing pieces."""
        return self.offered(self._new())

    @documented(gives=wire.Room, query=ResultQuery)
    @action(["GET"], detail=False)
    def room(self, request: Request, site: str, attempt: str) -> Response:
        new = self._new()
        return Response(quota.room(new.project, sets.replaced_by(new)))

    def _new(self) -> FileSet:
        allocation = _own_allocation(self, self.kwargs["attempt"], for_results=True)
        return _new_results(allocation, query(self.request, ResultQuery).kind)

    def _among(self, file_sets: Any) -> FileSet:
        found: FileSet | None = file_sets.filter(pk=self.kwargs["pk"]).first()
        if not found:
            raise self.not_found(self.kwargs["pk"], self.noun)
        return found


def _own_allocation(
    view: Endpoint[Any], attempt_id: str, *, for_results: bool = False
) -> Allocation:
    site = own_site(view, view.kwargs["site"])
    refusal: Exception = view.not_found(attempt_id, "live attempt")
    for allocation in Allocation.objects.filter(attempt=int(attempt_id), site=site):
        if allocation.ended_at and not (for_results and allocation.may_send_results_late):
            continue
        try:
            executor = acting_as(view, site, allocation.node_name)
        except PermissionDenied as error:
            refusal = error
        else:
            if allocation.handed_to in ("", executor and executor.instance):
                return allocation
    raise refusal


def _new_results(allocation: Allocation, kind: str) -> FileSet:
    job = allocation.job
    return FileSet(
        kind=kind,
        project=job.project,
        owner_id=job.submitter_id,
        name=job.name,
        job=job,
        attempt_id=allocation.attempt_id,
    )
