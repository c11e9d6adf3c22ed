from datetime import datetime
from typing import Any

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.db.models import QuerySet
from django.utils import timezone
from msgspec import Struct
from msgspec.structs import asdict
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from broker import tokens
from broker.models import Token
from core import journal
from core.api.bodies import json_body
from core.api.schema import documented
from core.api.serializers import JournalledSerializer
from core.api.views import Endpoint
from gpubroker.decoding import Line, Moment, Name, Strict, convert
from gpubroker.errors import InvalidInput, quoted
from jobs.models import Project
from sites.models import Site

_GROUPS = ("projects", "managed_sites")


class Identity(Struct):
    name: str
    is_admin: bool
    projects: list[str]
    sites: list[str]


class TokenRequest(Strict, frozen=True):
    """For a user or for a site. With neither, it is for you."""

    user: Name | None = None
    site: Name | None = None
    name: Line = ""
    expires_at: Moment | None = None


class TokenRecord(Struct):
    id: int
    name: str
    user: str | None
    site: str | None
    starts_with: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class IssuedToken(TokenRecord):
    token: str


class UserSerializer(JournalledSerializer[User]):
    is_admin = serializers.BooleanField(source="is_superuser", required=False)
    password = serializers.CharField(
        write_only=True, required=False, validators=[validate_password], help_text="For the admin."
    )

    projects = serializers.SlugRelatedField(
        slug_field="name", many=True, required=False, queryset=Project.objects.all()
    )
    managed_sites = serializers.SlugRelatedField(
        slug_field="name", many=True, required=False, queryset=Site.objects.all()
    )

    class Meta:
        model = User
        fields = [
            "username",
            "email",
            "is_admin",
            "is_active",
            "password",
            "projects",
            "managed_sites",
        ]

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "password" in attrs or self.instance is None:
            attrs["password"] = make_password(attrs.get("password"))
        return attrs

    def save(self, **kwargs: Any) -> User:
        """A membership is recorded against its project or site, wherever it was changed."""
        named = {name: self.validated_data[name] for name in self.validated_data.keys() & _GROUPS}
        groups = {
            group
            for name, new in named.items()
            for group in (*new, *(getattr(self.instance, name).all() if self.instance else ()))
        }
        before = {group: journal.settings_of(group) for group in groups}
        user = super().save(**kwargs)
        for group, settings in before.items():
            site_id = group.pk if isinstance(group, Site) else None
            journal.record_edit(self.context["view"].actor, group, settings, site_id)
        return user


class WhoAmI(Endpoint[User]):
    @documented(gives=Identity)
    def retrieve(self, request: Request) -> Response:
        """Whose token this is: its projects, and the sites that it speaks for."""
        caller = self.caller
        sites = Site.objects.filter(pk__in=caller.own_site_ids).values_list("name", flat=True)
        return Response(Identity(caller.name, caller.is_admin, sorted(caller.projects), [*sites]))


class UserEndpoint(mixins.ListModelMixin, mixins.RetrieveModelMixin, Endpoint[User]):
    """For administrators. A user who is not active has no working token."""

    queryset = User.objects.none()
    serializer_class = UserSerializer
    lookup_field = ordering = "username"
    noun = "user"

    def get_queryset(self) -> QuerySet[User]:
        self.require_admin()
        return User.objects.prefetch_related("projects", "managed_sites")

    def create(self, request: Request) -> Response:
        self.require_admin()
        return self.created(request)

    def partial_update(self, request: Request, username: str) -> Response:
        return self.patched(self.get_object(), json_body(request))


class TokenEndpoint(Endpoint[Token]):
    queryset = Token.objects.none()
    lookup_value_regex = "[0-9]{1,18}"
    noun = "token"

    def get_queryset(self) -> QuerySet[Token]:
        self.require(self.caller.site_id is None, "a user")
        return Token.objects.visible_to(self.caller).select_related("user", "site")

    @documented(gives=TokenRecord)
    def list(self, request: Request) -> Response:
        """Your tokens, and those of the sites that you manage."""
        return self.page(self.get_queryset(), _record)

    @documented(takes=TokenRequest, gives=IssuedToken, status=201)
    def create(self, request: Request) -> Response:
        """The token is shown this once. Only its digest is kept."""
        self.require(self.caller.site_id is None, "a user")
        asked = convert(json_body(request), TokenRequest)
        if asked.expires_at and asked.expires_at <= timezone.now():
            raise InvalidInput("this time has passed", "expires_at")
        # A token that expires cannot mint one that outlives it.
        limits = [limit for limit in (asked.expires_at, self.caller.expires_at) if limit]
        token, secret = tokens.issue(
            self._owner(asked), self.actor, asked.name, min(limits, default=None)
        )
        return Response(IssuedToken(**asdict(_record(token)), token=secret), 201)

    @documented(status=204)
    def destroy(self, request: Request, pk: str) -> Response:
        """Revoke the token, at once."""
        tokens.revoke(self.get_object(), self.actor)
        return Response(status=204)

    def _owner(self, asked: TokenRequest) -> User | Site:
        if asked.user and asked.site:
            raise InvalidInput("a token belongs to a user or to a site, not to both", "site")
        owner: User | Site | None
        if asked.site:
            owner = Site.objects.filter(name=asked.site).first()
            self.require(self.caller.manages(owner.pk if owner else 0), "the site's managers")
        else:
            if asked.user not in (None, self.caller.name):
                self.require_admin()
            owner = User.objects.filter(username=asked.user or self.caller.name).first()
        if owner is None:
            field = "site" if asked.site else "user"
            raise InvalidInput(f"there is no {field} {quoted(getattr(asked, field))}", field)
        return owner


def _record(token: Token) -> TokenRecord:
    return TokenRecord(
        id=token.pk,
        name=token.name,
        user=token.user.username if token.user else None,
        site=token.site.name if token.site else None,
        starts_with=token.starts_with,
        created_at=token.created_at,
        expires_at=token.expires_at,
        revoked_at=token.revoked_at,
    )
