from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils import timezone
from unfold.forms import AuthenticationForm

from broker.admin.scope import may_use_admin
from broker.models import LoginAttempt

_WINDOW = timedelta(minutes=15)
# The first is low because it locks out only the address that guessed.
_MOST_BY_BOTH, _MOST_BY_ADDRESS, _MOST_BY_NAME = 5, 50, 100


class LimitedLoginForm(AuthenticationForm):
    request: Any

    def clean(self) -> Any:
        username, address = self.cleaned_data.get("username", ""), _address(self.request)
        # Counted before the password is tried, so that parallel guesses count too.
        attempt = LoginAttempt.objects.create(username=username, address=address)
        recent = LoginAttempt.objects.filter(at__gt=timezone.now() - _WINDOW)
        own = recent.filter(username=username, address=address)
        if (
            own.count() > _MOST_BY_BOTH
            or recent.filter(address=address).count() > _MOST_BY_ADDRESS
            or recent.filter(username=username).count() > _MOST_BY_NAME
        ):
            attempt.delete()
            self.request.too_many_logins = True
            raise ValidationError("Too many failed logins. Try again in 15 minutes.")
        cleaned = super().clean()
        if self.get_user():
            own.delete()
        return cleaned

    def confirm_login_allowed(self, user: Any) -> None:
        if not may_use_admin(user):
            raise ValidationError("The admin is for site managers and administrators.")


def _address(request: HttpRequest) -> str:
    forwarded = request.headers.get("X-Forwarded-For", "") if settings.BEHIND_TLS_PROXY else ""
    # Only the last hop was written by our own proxy.
    return forwarded.rpartition(",")[2].strip()[:64] or f"{request.META.get('REMOTE_ADDR')}"
