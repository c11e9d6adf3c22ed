"""Tells whether the web servers and the workers are up, and when the web servers were not."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Greatest, Now
from django.utils import timezone

from core.models import Heartbeat, Outage

Role = Literal["web", "worker"]

_LONGEST_GAP = {"web": timedelta(seconds=3), "worker": timedelta(seconds=30)}
_NEVER = datetime.fromtimestamp(0, UTC)


def beat(role: Role) -> None:
    if _recent(role).update(seen_at=Greatest("seen_at", Now())):
        return
    with transaction.atomic():
        locked = Heartbeat.objects.select_for_update()
        last, _ = locked.get_or_create({"seen_at": _NEVER}, role=role)
        if role == "web" and not is_up(role):
            Outage.objects.create(began_at=last.seen_at, ended_at=Now())
        Heartbeat.objects.filter(role=role).update(seen_at=Now())


def is_up(role: Role) -> bool:
    return _recent(role).exists()


def last_seen(role: Role) -> datetime:
    return Heartbeat.objects.filter(role=role).values_list("seen_at", flat=True).first() or _NEVER


def _recent(role: Role) -> QuerySet[Heartbeat]:
    return Heartbeat.objects.filter(role=role, seen_at__gte=Now() - _LONGEST_GAP[role])


class Downtime:
    """The web servers' outages after a moment, including one that still goes on."""

    def __init__(self, after: datetime) -> None:
        goes_on = [] if is_up("web") else [(last_seen("web"), timezone.now())]
        past = Outage.objects.filter(ended_at__gt=after).values_list("began_at", "ended_at")
        self._outages = dict([*goes_on, *past])  # it may have been recorded meanwhile

    def since(self, moment: datetime) -> timedelta:
        lengths = (end - max(start, moment) for start, end in self._outages.items() if end > moment)
        return sum(lengths, timedelta())
