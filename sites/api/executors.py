"""Enrolling agents and gateways, and resetting them."""

from datetime import datetime

from django.http import Http404
from msgspec import Struct
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body
from core.api.schema import documented, page_of
from gpubroker.decoding import Name, Strict, convert
from gpubroker.protocol.sync import OpenedSession, SessionRequest
from sites import executors
from sites.api.sites import SiteLookup, acting_as, own_site
from sites.models import Executor


class ExecutorChoice(Strict, frozen=True):
    """No `node` means the site's gateway."""

    node: Name | None = None


class ExecutorRecord(Struct):
    """`clash` is the host from which something else tried to use its name, in the last day."""

    node: str | None
    host: str
    pilot: bool
    enrolled_at: datetime
    seen_at: datetime
    clash: str | None


class ExecutorEndpoint(SiteLookup):
    @documented(takes=SessionRequest, gives=OpenedSession, status=201)
    @action(["POST"], detail=True)
    def session(self, request: Request, name: str) -> Response:
        """Enrol an agent or gateway, or resume one. This ends its earlier session."""
        site = own_site(self, name)
        executors.require_sites_token(self.caller)
        asked = convert(json_body(request), SessionRequest)
        return Response(OpenedSession(executors.open_session(site, asked, self.actor)), 201)

    @documented(takes=ExecutorChoice, status=204)
    @action(["POST"], detail=True, url_path="close-session")
    def close_session(self, request: Request, name: str) -> Response:
        site, choice = own_site(self, name), convert(json_body(request), ExecutorChoice)
        if executor := acting_as(self, site, choice.node):
            executors.close_session(executor)
        return Response(status=204)

    @documented(gives=page_of(ExecutorRecord))
    @action(["GET"], detail=True, ordering="node_name")
    def executors(self, request: Request, name: str) -> Response:
        """The site's enrolled agents, or its gateway."""
        return self.page(self.managed_site().executors.all(), _record)

    @documented(takes=ExecutorChoice, status=204)
    @action(["POST"], detail=True, url_path="reset-executor")
    def reset_executor(self, request: Request, name: str) -> Response:
        """Forget an executor's credential, so that another can enrol under its name."""
        site, choice = self.managed_site(), convert(json_body(request), ExecutorChoice)
        if not site.executors.filter(node_name=choice.node or "").exists():
            raise Http404(f"nothing is enrolled as {choice.node or 'the gateway'} at {site}")
        executors.reset(site, choice.node, self.actor)
        return Response(status=204)


def _record(each: Executor) -> ExecutorRecord:
    node, clash = each.node_name or None, each.recent_clash or None
    return ExecutorRecord(node, each.host, each.is_pilot, each.enrolled_at, each.seen_at, clash)
