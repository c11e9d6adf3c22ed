"""The base of every endpoint."""

from collections.abc import Callable, Sequence
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Model, QuerySet
from django.http import Http404
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from core.api.bodies import json_body
from core.callers import Caller
from core.journal import Actor
from gpubroker.decoding import Line, convert
from gpubroker.errors import Conflict, in_field, quoted, unknown


def query[T](request: Request, kind: type[T]) -> T:
    return convert(request.query_params.dict(), kind, from_text=True)


class Endpoint[M: Model](GenericViewSet[M]):
    lookup_value_regex = "[^/]+"
    ordering = "id"
    noun = "item"
    write_parameters: Sequence[str] = ()

    @property
    def caller(self) -> Caller:
        caller: Any = self.request.user
        return caller if isinstance(caller, Caller) else Caller("schema")

    @property
    def actor(self) -> Actor:
        """Any change may carry `?reason=`, for the journal."""
        with in_field("reason"):
            return Actor(
                self.caller.name, convert(self.request.query_params.get("reason", ""), Line)
            )

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """A write must not go ahead on a `dry_run` that it does not know."""
        super().initial(request, *args, **kwargs)
        if request.method != "GET" and request.META.get("QUERY_STRING"):
            known = ["reason", *self.write_parameters]
            for name in request.query_params.keys() - known:
                raise unknown("parameter", name, known, name[:80])

    def require(self, allowed: bool, who: str) -> None:
        if not allowed:
            raise PermissionDenied(f"only {who} may do this")

    def require_admin(self) -> None:
        self.require(self.caller.is_admin, "an administrator")

    def get_object(self) -> M:
        try:
            return super().get_object()
        except Http404:
            raise self.not_found(self.kwargs[self.lookup_field], self.noun) from None

    def not_found(self, key: object, noun: str) -> Http404:
        return Http404(f"there is no {noun} {quoted(f'{key}')}")

    def page(self, rows: QuerySet[Any], shown: Callable[[Any], object]) -> Response:
        page = self.paginate_queryset(self.filter_queryset(rows))
        return self.get_paginated_response([shown(row) for row in page or ()])

    def created(self, request: Request) -> Response:
        serializer = self.get_serializer(data=json_body(request))
        serializer.is_valid(raise_exception=True)
        try:
            with transaction.atomic():
                serializer.save()
        except IntegrityError:
            raise Conflict(f"another request has just made this {self.noun}") from None
        return Response(serializer.data, 201)

    def patched(self, instance: M, fields: object) -> Response:
        """Change the fields sent and no others, whatever else changed since the row was read."""
        with transaction.atomic():
            rows = type(instance)._default_manager.select_for_update(no_key=True)
            serializer = self.get_serializer(rows.get(pk=instance.pk), data=fields, partial=True)
            serializer.is_valid(raise_exception=True)
            serializer.save()
        return Response(serializer.data)
