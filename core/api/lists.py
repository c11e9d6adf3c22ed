"""Filtering and paging."""

from bisect import bisect
from itertools import accumulate
from typing import Any

from django.db.models import QuerySet
from django_filters import CharFilter
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework.pagination import CursorPagination
from rest_framework.request import Request
from rest_framework.response import Response

from gpubroker.errors import InvalidInput, unknown


class Filters(DjangoFilterBackend):  # type: ignore[misc]
    def filter_queryset(self, request: Request, queryset: QuerySet[Any], view: Any) -> Any:
        if view.action != "list":
            return queryset
        filterset = self.get_filterset_class(view, queryset)
        known = [*(filterset.base_filters if filterset else ()), "limit", "cursor"]
        for name in request.query_params:
            if name not in known:
                raise unknown("parameter", name, known, name[:80])
        return super().filter_queryset(request, queryset, view)


class ByName(CharFilter):  # type: ignore[misc]
    """Looks the name up first: behind a join, PostgreSQL cannot tell how rare its rows are."""

    def __init__(self, relation: str, name_field: str = "name") -> None:
        super().__init__(relation)
        self._name_field = name_field

    def filter(self, rows: QuerySet[Any], name: str | None) -> QuerySet[Any]:
        if not name:
            return rows
        related = rows.model._meta.get_field(self.field_name).related_model
        ids = related._default_manager.filter(**{self._name_field: name}).values_list(
            "pk", flat=True
        )
        return rows.filter(**{f"{self.field_name}__in": list(ids)})


class Pages(CursorPagination):
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1000
    offset_cutoff = 1_000_000  # rows that tie on the first field of their order

    def get_ordering(self, request: Request, queryset: Any, view: Any) -> tuple[str, ...]:
        return tuple(view.ordering.split())

    def get_page_size(self, request: Request) -> int:
        limit = request.query_params.get("limit") or str(self.page_size)
        if not (limit.isdecimal() and len(limit) < 10 and 1 <= int(limit) <= self.max_page_size):
            raise InvalidInput(f"expected a number from 1 to {self.max_page_size}", "limit")
        return int(limit)

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> Any:
        try:
            return super().paginate_queryset(queryset, request, view)
        except ValueError as error:
            if isinstance(error, InvalidInput):
                raise
            raise InvalidInput("use the `next` address of the page before", "cursor") from None

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"next": self.get_next_link(), "results": data})

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        return page_schema(schema)


class PagesOfBoundedSize(Pages):
    """For rows that give their `size` in bytes. A page of large ones ends early."""

    _MOST_BYTES = 4 << 20
    _most_rows = Pages.max_page_size

    def get_page_size(self, request: Request) -> int:
        return min(super().get_page_size(request), self._most_rows)

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> Any:
        page = super().paginate_queryset(queryset, request, view)
        fitting = bisect(list(accumulate(row["size"] for row in page)), self._MOST_BYTES)
        if fitting == len(page):
            return page
        self._most_rows = max(fitting, 1)
        return super().paginate_queryset(queryset, request, view)


def page_schema(results: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "required": ["next", "results"],
        "properties": {"next": {"type": ["string", "null"], "format": "uri"}, "results": results},
    }
