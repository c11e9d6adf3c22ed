from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from unfold.sites import UnfoldAdminSite

lazy from broker.admin.front_page import front_page
lazy from broker.admin.match import match_page
lazy from broker.admin.scope import may_use_admin


class BrokerAdminSite(UnfoldAdminSite):
    """Its pages are imported lazily, because Django builds this before it loads any model."""

    def has_permission(self, request: HttpRequest) -> bool:
        return may_use_admin(request.user)

    def extra_urls(self) -> list[URLPattern]:
        return [path("match/", self.admin_view(match_page), name="match")]

    def index(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return front_page(request)

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response: HttpResponse = super().login(request, extra_context)
        if getattr(request, "too_many_logins", False):
            response.status_code = 429
        return response
