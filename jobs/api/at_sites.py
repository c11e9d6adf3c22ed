"""The calls under `/sites/{name}` that concern jobs."""

from typing import Annotated

from msgspec import Meta
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body
from core.api.schema import documented
from gpubroker.decoding import Name, Strict, convert
from gpubroker.protocol.sync import SyncAnswer, SyncRequest
from jobs.admissions import admit_only, admitted
from jobs.sync import sync
from sites.api.sites import SiteLookup, acting_as, own_site


class Admitted(Strict, frozen=True, omit_defaults=False):
    """An empty list admits every project."""

    projects: Annotated[tuple[Name, ...], Meta(max_length=10_000)]


class SiteWorkEndpoint(SiteLookup):
    @documented(takes=SyncRequest, gives=SyncAnswer)
    @action(["POST"], detail=True)
    def sync(self, request: Request, name: str) -> Response:
        """Report and so renew the attempts that you hold, and learn what to start and stop."""
        site, asked = own_site(self, name), convert(json_body(request), SyncRequest)
        return Response(sync(site, asked, acting_as(self, site, asked.node)))

    @documented(gives=Admitted)
    @action(["GET"], detail=True)
    def projects(self, request: Request, name: str) -> Response:
        """The projects that the site takes."""
        return Response(Admitted(admitted(self.managed_site())))

    @documented(takes=Admitted, gives=Admitted)
    @projects.mapping.put
    def put_projects(self, request: Request, name: str) -> Response:
        site = self.managed_site()
        admit_only(site, convert(json_body(request), Admitted).projects, self.actor)
        return Response(Admitted(admitted(site)))
