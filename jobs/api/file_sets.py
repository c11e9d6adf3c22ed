"""A person's view of the file store: sending uploads, and listing, fetching and deleting."""

from typing import Annotated, Any

from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet, NumberFilter
from msgspec import Meta, Struct
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body
from core.api.lists import ByName
from core.api.schema import documented
from core.api.views import Endpoint, query
from core.callers import Caller
from gpubroker.decoding import Line, Name, Strict, convert
from gpubroker.errors import quoted
from gpubroker.protocol import files as wire
from jobs.api.transfers import RAW, store_zip
from jobs.files import quota, retention, sets
from jobs.files.manifests import manifest_of
from jobs.models import DEFAULT_PROJECT, FileSet, Project


class Digests(Strict, frozen=True):
    digests: Annotated[tuple[wire.Digest, ...], Meta(max_length=wire.LINKS_AT_ONCE)]


class UploadQuery(Strict, frozen=True):
    """Without `project`, it counts against `default` if you are in that, or else your first."""

    project: Name | None = None
    name: Line = ""
    reason: Line = ""


class Uploaded(Struct):
    id: str
    files: int


class Deleted(Struct):
    """Pieces that another set needs too are not freed."""

    freed_bytes: int


class Transferring(Endpoint[FileSet]):
    """The calls that people and executors share."""

    lookup_value_regex = "[0-9]{1,18}"
    noun = "file set"

    def being_sent(self) -> FileSet:
        raise NotImplementedError

    def readable(self) -> FileSet:
        raise NotImplementedError

    def offered(self, new: FileSet) -> Response:
        manifest = convert(json_body(self.request), wire.Manifest)
        return Response(sets.confirm(sets.offer(new, manifest)))

    @documented(gives=wire.Transfer)
    @action(["POST"], detail=True)
    def confirm(self, request: Request, **_: str) -> Response:
        """Look for the pieces that have been sent, and give links for those still missing."""
        return Response(sets.confirm(self.being_sent()))

    @documented(gives=wire.Manifest)
    @action(["GET"], detail=True)
    def manifest(self, request: Request, **_: str) -> Response:
        return Response(manifest_of(self.readable()))

    @documented(takes=Digests, gives=list[wire.Link])
    @action(["POST"], detail=True)
    def links(self, request: Request, **_: str) -> Response:
        """Where to GET these pieces."""
        file_set = self.readable()
        return Response(sets.links_to_read(file_set, convert(json_body(request), Digests).digests))


class FileSetFilters(FilterSet):  # type: ignore[misc]
    kind = ChoiceFilter(choices=FileSet.Kind.choices)
    project = ByName("project")
    owner = ByName("owner", "username")
    job = NumberFilter(decimal_places=0, max_digits=18)
    upload = CharFilter("digest")


class FileSetEndpoint(Transferring):
    filterset_class = FileSetFilters
    ordering = "-id"
    write_parameters = ["project", "name"]

    def get_queryset(self) -> QuerySet[FileSet]:
        self.require(self.caller.site_id is None, "a user")
        return FileSet.objects.visible_to(self.caller).select_related("project", "owner")

    def being_sent(self) -> FileSet:
        file_set = self.get_object()
        self.require(
            bool(file_set.upload) and file_set.owner_id == self.caller.user_id, "its sender"
        )
        return file_set

    def readable(self) -> FileSet:
        file_set = self.get_object()
        self.require(not file_set.upload or file_set.owner_id == self.caller.user_id, "its sender")
        return file_set

    @documented(gives=wire.FileSet, filters=True)
    def list(self, request: Request) -> Response:
        """The uploads, outputs and checkpoints of your projects, newest first."""
        return self.page(self.get_queryset(), shown)

    @documented(takes=wire.Manifest, gives=wire.Transfer, query=UploadQuery)
    def create(self, request: Request) -> Response:
        """Offer an upload. The answer has links for the pieces that the store lacks."""
        return self.offered(_new_upload(self))

    @documented(gives=Deleted)
    def destroy(self, request: Request, pk: str) -> Response:
        """A set that an unfinished job needs gives 409."""
        file_set = self.get_object()
        self.require(self.caller.is_admin or file_set.owner_id == self.caller.user_id, "its owner")
        return Response(Deleted(retention.delete(file_set, self.actor)))

    @documented(gives=wire.Room, query=UploadQuery)
    @action(["GET"], detail=False)
    def room(self, request: Request) -> Response:
        return Response(quota.room(_new_upload(self).project))


class UploadEndpoint(Endpoint[FileSet]):
    write_parameters = ["project", "name"]

    @documented(request=RAW, gives=Uploaded, query=UploadQuery, status=201)
    def create(self, request: Request) -> Response:
        """A zip archive, to name as `upload` in your jobs. Sending it again is harmless."""
        stored = store_zip(request, _new_upload(self))
        return Response(Uploaded(stored.digest, stored.files), 201)


def shown(file_set: FileSet) -> wire.FileSet:
    fields: dict[str, Any] = {
        name: getattr(file_set, name)
        for name in ("id", "kind", "name", "upload", "files", "size", "stored_at")
    }
    return wire.FileSet(
        **fields,
        project=file_set.project.name,
        owner=file_set.owner.username,
        job=file_set.job_id,
        attempt=file_set.attempt_id,
    )


def _new_upload(view: Endpoint[FileSet]) -> FileSet:
    view.require(view.caller.may_submit, "a member of a project")
    asked = query(view.request, UploadQuery)
    name = asked.project or _usual_project(view.caller)
    if not (project := Project.objects.visible_to(view.caller).filter(name=name).first()):
        raise PermissionDenied(f"you are not in a project called {quoted(name)}")
    owner_id = view.caller.user_id or 0
    return FileSet(kind=FileSet.Kind.UPLOAD, project=project, owner_id=owner_id, name=asked.name)


def _usual_project(caller: Caller) -> str:
    is_in_default = caller.is_admin or DEFAULT_PROJECT in caller.projects
    return DEFAULT_PROJECT if is_in_default else min(caller.projects)
