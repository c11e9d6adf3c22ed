"""Tokens, and the pages that only administrators have."""

from collections.abc import Iterator
from typing import Any

import unfold.admin
import unfold.forms
from django import forms
from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest
from django.utils import timezone

from broker import tokens
from broker.admin.base import Action, ScopedAdmin, SiteFilter
from broker.admin.panels import Panel, ago, badge, link, when
from broker.admin.site_actions import TokenForm, issue_token
from broker.models import Token
from core import journal
from core.journal import Actor
from gpubroker.protocol.files import size_in_words
from jobs.models import DEFAULT_PROJECT, Project

admin.site.unregister([User, Group])  # importing their admin registered them


@admin.register(Token)
class TokenAdmin(ScopedAdmin):
    list_display = ["__str__", "owner", "name", "status", "issued", "expires", "revoke"]
    list_display_links = None
    has_pages = False
    list_filter = [SiteFilter]
    list_select_related = ["user", "site"]
    search_fields = ["name", "starts_with", "site__name", "user__username"]
    object_actions = [
        Action(
            "revoke",
            "Revoke",
            "Whatever uses it is shut out at once.",
            lambda token, asked: tokens.revoke(token, asked.by),
            in_bulk=True,
        )
    ]

    def owner(self, token: Token) -> str:
        return f"site {token.site}" if token.site else f"user {token.user}"

    @admin.display(description="State")
    def status(self, token: Token) -> str:
        expired = token.expires_at and token.expires_at <= timezone.now()
        return badge("revoked" if token.revoked_at else "expired" if expired else "active")

    def issued(self, token: Token) -> str:
        return ago(token.created_at)

    def expires(self, token: Token) -> str:
        return when(token.expires_at) or "never"

    @admin.display(description="")
    def revoke(self, token: Token) -> str:
        return "" if token.revoked_at else link(self.action_url("revoke", token.pk), "Revoke")


class ForAdministrators(ScopedAdmin):
    """Ordinary forms. Nothing is deleted, since jobs and usage refer to it."""

    def get_queryset(self, request: HttpRequest) -> Any:
        rows = unfold.admin.ModelAdmin.get_queryset(self, request)
        return rows if request.user.is_superuser else rows.none()

    def has_module_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(request.user.is_superuser)

    has_view_permission = has_add_permission = has_change_permission = has_module_permission

    def get_object(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        """Every form that changes a thing starts here, the password's included."""
        thing = super().get_object(request, *args, **kwargs)
        request.settings_before = thing and journal.settings_of(thing)
        return thing

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        journal.record_edit(Actor(request.user.get_username()), obj, None)

    def log_change(self, request: Any, obj: Any, message: Any) -> Any:
        journal.record_edit(Actor(request.user.get_username()), obj, request.settings_before)


class ProjectForm(forms.ModelForm):  # type: ignore[type-arg]
    def clean_model_quotas(self) -> object:
        return self.cleaned_data["model_quotas"] or {}


@admin.register(Project)
class ProjectAdmin(ForAdministrators):
    form = ProjectForm
    list_display = ["name", "weight", "max_gpus", "model_quotas", "stored", "max_storage_mib"]
    list_select_related = ["storage"]
    search_fields = ["name"]
    autocomplete_fields = ["members", "trusted_sites"]

    def stored(self, project: Project) -> str:
        return size_in_words(project.stored_bytes)

    def get_readonly_fields(self, request: HttpRequest, obj: Project | None = None) -> list[str]:
        return ["name"] if obj and obj.name == DEFAULT_PROJECT else []


@admin.register(User)
class UserAdmin(ForAdministrators, auth_admin.UserAdmin):  # type: ignore[type-arg]
    form = unfold.forms.UserChangeForm
    add_form = unfold.forms.UserCreationForm
    change_password_form = unfold.forms.AdminPasswordChangeForm
    add_fieldsets = auth_admin.UserAdmin.add_fieldsets
    fieldsets = [(None, {"fields": ["username", "password", "email", "is_active", "is_superuser"]})]
    list_display = ["username", "email", "is_active", "is_superuser"]
    list_filter = []
    object_actions = [
        Action("token", "Issue a token", "It acts as this user.", issue_token, form=TokenForm)
    ]

    def panels(self, request: HttpRequest, user: User) -> Iterator[Panel]:
        rows = [[each.name, when(each.set_at)] for each in user.secrets.order_by("name")]
        yield Panel("Secrets", ["Name", "Set"], rows, note="No page shows a value.")
