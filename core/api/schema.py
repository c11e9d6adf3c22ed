"""Puts msgspec's types into the OpenAPI schema."""

from collections.abc import Callable
from typing import Any

import msgspec
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema

from core.api.failures import Failure
from core.api.lists import page_schema

_components: dict[str, Any] = {}


def schema_of(kind: Any) -> dict[str, Any]:
    [schema], components = msgspec.json.schema_components(
        [kind], ref_template="#/components/schemas/{name}"
    )
    _components.update(components)
    return schema


def one_or_many(kind: Any) -> dict[str, Any]:
    return {"oneOf": [schema_of(kind), schema_of(list[kind])]}


def page_of(kind: Any) -> dict[str, Any]:
    """Only for an action other than `list`, whose pages the schema works out by itself."""
    return page_schema(schema_of(list[kind]))


def documented[View: Callable[..., Any]](
    *,
    takes: Any = None,
    gives: Any = None,
    gives_raw: str = "",
    query: Any = None,
    status: int = 200,
    **more: Any,
) -> Callable[[View], View]:
    """`takes` and `gives` are msgspec types or finished schemas; `query` is a struct."""

    def schema(kind: Any) -> Any:
        return kind if kind is None or isinstance(kind, dict) else schema_of(kind)

    if query:
        more["parameters"] = [
            OpenApiParameter(field.name, schema_of(field.type), default=field.default)
            for field in msgspec.structs.fields(query)
        ]
    more.setdefault("request", takes and {"application/json": schema(takes)})
    responses: dict[Any, Any] = {(status, gives_raw): OpenApiTypes.BINARY} if gives_raw else {}
    if gives or not gives_raw:
        responses[status] = OpenApiResponse(schema(gives), "Done")
    return extend_schema(responses=responses, **more)


def finish_schema(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    failure = {
        "description": "The request failed",
        "content": {"application/json": {"schema": schema_of(Failure)}},
    }
    for operations in result["paths"].values():
        for operation in operations.values():
            operation["responses"]["default"] = failure
    result["components"].setdefault("schemas", {}).update(_components)
    return result
