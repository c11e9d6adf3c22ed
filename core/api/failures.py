"""Every failure is answered as `{"error": {"code", "field", "message"}}`."""

import logging
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import Http404
from msgspec import Struct
from rest_framework.exceptions import APIException, NotAuthenticated, Throttled, ValidationError
from rest_framework.response import Response

from gpubroker.errors import Conflict, InvalidInput, NoRoom, NotYet, TooLarge

logger = logging.getLogger(__name__)


class Cause(Struct):
    code: str
    field: str | None
    message: str


class Failure(Struct):
    error: Cause


def answer_failure(error: Exception, context: dict[str, Any]) -> Response | None:
    match error:
        case InvalidInput():
            return _answer(400, "invalid", error.message, error.field)
        case ValidationError():
            return answer_failure(_first_complaint(error.detail), context)
        case NotAuthenticated():
            return _answer(401, "not_authenticated", "send 'Authorization: Bearer TOKEN'")
        case Throttled():
            response = _answer(429, "throttled", "too many requests; slow down")
            response["Retry-After"] = f"{getattr(error, 'wait', None) or 1}"
            return response
        case APIException():
            return _answer(error.status_code, error.default_code, f"{error.detail}")
        case Http404():
            return _answer(404, "not_found", f"{error}" or "not found")
        case Conflict():
            return _answer(409, "conflict", f"{error}")
        case NotYet():
            return _answer(503, "not_yet", f"{error}")
        case TooLarge():
            return _answer(413, "too_large", f"{error}")
        case NoRoom():
            return _answer(413, "no_room", f"{error}")
        case OperationalError() | InterfaceError():
            logger.warning("The database did not answer: %s", error)
            return _answer(503, "unavailable", "the database is not answering; try again")
    return None


def _answer(status: int, code: str, message: str, field: str = "") -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(Failure(Cause(code, field or None, message)), status, headers=headers)


def _first_complaint(detail: Any) -> InvalidInput:
    if isinstance(detail, dict):
        field, inner = next(iter(detail.items()))
        complaint = _first_complaint(inner)
        return complaint if field == "non_field_errors" else complaint.inside(field)
    if isinstance(detail, list):
        return _first_complaint(next(item for item in detail if item))
    return InvalidInput(f"{detail}")
