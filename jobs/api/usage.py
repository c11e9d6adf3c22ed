from datetime import UTC, datetime, timedelta
from typing import Literal

from django.http import HttpResponse
from django.utils import timezone
from msgspec import Struct
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.schema import documented
from core.api.views import Endpoint, query
from gpubroker.decoding import Line, Name, Strict
from gpubroker.errors import InvalidInput, quoted
from jobs.models import Attempt
from jobs.usage import Usage, as_csv, usage

_DEFAULT_PERIOD = timedelta(days=30)


class UsageQuery(Strict, frozen=True):
    since: Line | None = None
    until: Line | None = None
    project: Name | None = None
    site: Name | None = None
    format: Literal["json", "csv"] = "json"


class UsageReport(Struct):
    since: datetime
    until: datetime
    results: list[Usage]
    next: None = None


class UsageEndpoint(Endpoint[Attempt]):
    pagination_class = None
    filter_backends = ()

    @documented(gives=UsageReport, gives_raw="text/csv", query=UsageQuery)
    def retrieve(self, request: Request) -> HttpResponse:
        """GPU-hours of your projects and at your sites. The default is the last 30 days."""
        self.require(self.caller.site_id is None, "a user")
        asked = query(request, UsageQuery)
        until = _moment(asked.until, "until") or timezone.now()
        since = _moment(asked.since, "since") or until - _DEFAULT_PERIOD
        if since >= until:
            raise InvalidInput("the period must start before it ends", "since")
        rows = usage(self.caller, since, until, asked.project, asked.site)
        if asked.format == "csv" or request.headers.get("Accept") == "text/csv":
            return HttpResponse(as_csv(rows), content_type="text/csv; charset=utf-8")
        return Response(UsageReport(since, until, rows))


def _moment(text: str | None, field: str) -> datetime | None:
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
        if moment.year >= 1970:
            return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except ValueError, OverflowError:
        pass
    raise InvalidInput(f"{quoted(text)} is not like 2027-01-31 or 2027-01-31T12:00:00Z", field)
