from django.db import Error as DatabaseError
from django.http import HttpRequest, JsonResponse
from redis import RedisError

from broker.wakeups import redis_client
from core import heartbeats, sql


def livez(request: HttpRequest) -> JsonResponse:
    """For load balancers: this process can serve the API."""
    return _answer(database=_database_answers())


def healthz(request: HttpRequest) -> JsonResponse:
    """For monitoring: jobs can be brokered."""
    database = _database_answers()
    worker = database and heartbeats.is_up("worker")
    return _answer(database=database, redis=_redis_answers(), worker=worker)


def _database_answers() -> bool:
    try:
        return bool(sql.run("SELECT 1"))
    except DatabaseError:
        return False


def _redis_answers() -> bool:
    try:
        return bool(redis_client().ping())
    except RedisError:
        return False


def _answer(**parts: bool) -> JsonResponse:
    body = {name: "up" if is_up else "down" for name, is_up in parts.items()}
    return JsonResponse(body, status=200 if all(parts.values()) else 503)
