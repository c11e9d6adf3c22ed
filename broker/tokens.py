"""Issues tokens, and turns one back into its caller."""

import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from msgspec import Struct
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from broker.models import Token
from core import journal, sql
from core.callers import Caller, digest
from core.group_commit import GroupCommit
from core.journal import Actor
from sites.models import Site

_PREFIX = "gpb_"  # lets a secret scanner recognise one


@transaction.atomic
def issue(
    owner: User | Site, by: Actor, name: str = "", expires_at: datetime | None = None
) -> tuple[Token, str]:
    secret = _PREFIX + secrets.token_urlsafe(32)
    token = Token.objects.create(
        user=owner if isinstance(owner, User) else None,
        site=owner if isinstance(owner, Site) else None,
        name=name,
        digest=digest(secret),
        starts_with=secret[:8],
        expires_at=expires_at,
    )
    journal.record(by, f"issued the token {token} for {owner}", token.site_id)
    return token, secret


@transaction.atomic
def revoke(token: Token, by: Actor) -> None:
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        journal.record(
            by, f"revoked the token {token} of {token.user or token.site}", token.site_id
        )


class _Holder(Struct):
    digest: str
    caller: Caller


def caller_with(secret: str) -> Caller | None:
    return _look_up_in_group(digest(secret))


def _look_up(digests: Sequence[str]) -> list[Caller | None]:
    holders = sql.records(
        _Holder,
        """SELECT t.digest, json_build_object(
               'name', coalesce(u.username, s.name), 'user_id', t.user_id, 'site_id', t.site_id,
               'expires_at', t.expires_at, 'is_admin', coalesce(u.is_superuser, false),
               'projects', (SELECT coalesce(json_object_agg(p.name, p.id), '{}')
                            FROM jobs_project p JOIN jobs_project_members m ON m.project_id = p.id
                            WHERE m.user_id = t.user_id),
               'managed_site_ids', ARRAY(SELECT site_id FROM sites_site_managers
                                         WHERE user_id = t.user_id)) AS caller
           FROM broker_token t
           LEFT JOIN auth_user u ON u.id = t.user_id LEFT JOIN sites_site s ON s.id = t.site_id
           WHERE t.digest = ANY(%(digests)s) AND t.revoked_at IS NULL AND u.is_active IS NOT false
             AND (t.expires_at > now()) IS NOT false""",
        prepare=True,
        digests=sql.as_array(set(digests)),
    )
    callers = {holder.digest: holder.caller for holder in holders}
    return [callers.get(each) for each in digests]


_look_up_in_group = GroupCommit(_look_up)


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, None] | None:
        scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        if caller := caller_with(secret.strip()):
            return caller, None
        raise AuthenticationFailed("the token is unknown, expired or revoked")

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
