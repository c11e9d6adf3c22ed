from datetime import datetime
from typing import Annotated

from django.db.models import QuerySet
from msgspec import Meta, Struct
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body
from core.api.schema import documented
from core.api.views import Endpoint
from gpubroker.decoding import TEXT_PATTERN, Strict, VariableName, convert
from gpubroker.errors import in_field
from jobs import secrets
from jobs.models import Secret


class SecretValue(Strict, frozen=True):
    value: Annotated[str, Meta(min_length=1, max_length=16_384, pattern=TEXT_PATTERN)]


class StoredSecret(Struct):
    name: str
    set_at: datetime


class SecretEndpoint(Endpoint[Secret]):
    """Your own secrets, which your jobs name in `secrets`. No call returns a value."""

    lookup_field = ordering = "name"
    noun = "secret"

    def get_queryset(self) -> QuerySet[Secret]:
        self.require(self.caller.site_id is None, "a user")
        return Secret.objects.filter(user=self.caller.user_id or 0)

    @documented(gives=StoredSecret)
    def list(self, request: Request) -> Response:
        return self.page(self.get_queryset(), lambda each: StoredSecret(each.name, each.set_at))

    @documented(takes=SecretValue, gives=StoredSecret)
    def update(self, request: Request, name: str) -> Response:
        self.require(self.caller.site_id is None, "a user")
        with in_field("name"):
            name = convert(name, VariableName)
        value = convert(json_body(request), SecretValue).value
        secret = secrets.put(self.caller.user_id or 0, name, value, self.actor)
        return Response(StoredSecret(secret.name, secret.set_at))

    @documented(status=204)
    def destroy(self, request: Request, name: str) -> Response:
        secrets.delete(self.get_object(), self.actor)
        return Response(status=204)
