"""What every model's pages share: the manager's scope, and actions that ask for a reason."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import unfold.admin
from django import forms
from django.contrib import admin, messages
from django.contrib.admin import ActionLocation, options
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import BadRequest
from django.db import transaction
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse

from broker.admin import panels
from broker.admin.fields import text_field
from broker.admin.panels import Panel
from broker.admin.scope import caller_of, site_ids_of
from core.journal import Actor, listed
from core.locks import lock
from gpubroker.errors import Conflict, InvalidInput
from sites.models import Site

_MOST_AT_ONCE = 500


class ReasonForm(forms.Form):
    """`target` is the first of the things acted on."""

    reason = text_field(help_text="Kept in the journal, with your name.")

    def __init__(self, *args: Any, target: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.order_fields([name for name in self.fields if name != "reason"])


@dataclass(frozen=True)
class Asked:
    request: HttpRequest
    by: Actor
    fields: dict[str, Any]


@dataclass(frozen=True)
class Action:
    """`run` takes each thing, or with `all_at_once` their list. It may return a page to show."""

    name: str
    label: str
    explanation: str
    run: Callable[[Any, Asked], object]
    applies: Callable[[Any], object] = lambda thing: True
    form: type[ReasonForm] = ReasonForm
    in_bulk: bool = False
    all_at_once: bool = False


class SiteFilter(admin.SimpleListFilter):
    title, parameter_name = "site", "site"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self.path = model_admin.site_path
        sites = Site.objects.visible_to(caller_of(request))
        return [(f"{pk}", name) for pk, name in sites.values_list("pk", "name")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if (chosen := self.value()) is None:
            return queryset
        is_known = chosen in dict(self.lookup_choices)
        return queryset.filter(**{self.path: chosen}) if is_known else queryset.none()


class ScopedAdmin(unfold.admin.ModelAdmin):
    """Read-only by default: changes are `object_actions`, which call what the API calls."""

    site_path = "site"
    has_pages = True  # each thing has one of its own
    object_actions: Sequence[Action] = ()
    allowed_lookups: Sequence[str] = ()
    change_form_outer_before_template = "broker/panels.html"  # type: ignore[assignment]
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def get_queryset(self, request: HttpRequest) -> Any:
        rows, site_ids = super().get_queryset(request), site_ids_of(request)
        return rows if site_ids is None else rows.filter(**{f"{self.site_path}__in": site_ids})

    def lookup_allowed(self, lookup: str, value: Any, request: Any = None) -> bool:
        """Django's default would let a filter in the address guess at a job's secrets."""
        return lookup in ("site", *self.allowed_lookups)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def panels(self, request: HttpRequest, thing: Any) -> Iterator[Panel]:
        yield from ()

    def lock_all(self, pks: list[int]) -> None:
        """Locking them one by one, in the order of a list, could deadlock with a sync or a pass."""
        lock(self.model.objects.filter(pk__in=pks))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if not all(map(_is_id, request.POST.getlist(ACTION_CHECKBOX_NAME))):
            raise BadRequest
        return super().changelist_view(request, extra_context)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> Any:
        if (thing := self.get_object(request, object_id)) is None:
            raise Http404
        if not self.has_pages:
            return redirect(panels.address(self.model))
        shown = self.shown(request, thing)
        if self.has_change_permission(request, thing):
            return self.changeform_view(request, object_id, "", shown)
        return panels.page(request, f"{thing}", opts=self.opts, original=thing, **shown)

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        """The journal is on the thing's own page."""
        return self.change_view(request, object_id)

    def shown(self, request: HttpRequest, thing: Any) -> dict[str, Any]:
        offered = (action for action in self.object_actions if action.applies(thing))
        buttons = [(action.label, self.action_url(action.name, thing.pk)) for action in offered]
        return {"buttons": buttons, "panels": list(self.panels(request, thing))}

    def action_url(self, name: str, *pks: object) -> str:
        url = reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_do", args=[name])
        return f"{url}?ids={','.join(map(str, pks))}"

    def get_urls(self) -> list[URLPattern]:
        name = f"{self.opts.app_label}_{self.opts.model_name}_do"
        own = path("do/<slug:name>/", self.admin_site.admin_view(self.action_view), name=name)
        return [own, *super().get_urls()]

    def get_actions(
        self, request: HttpRequest, action_location: ActionLocation = ActionLocation.CHANGE_LIST
    ) -> dict[str, Any]:
        def ask(name: str) -> Callable[..., HttpResponse | None]:
            def go_to_form(
                _: Any, request: HttpRequest, rows: QuerySet[Any]
            ) -> HttpResponse | None:
                pks = list(rows.values_list("pk", flat=True)[: _MOST_AT_ONCE + 1])
                if len(pks) <= _MOST_AT_ONCE:
                    return redirect(self.action_url(name, *pks))
                messages.error(request, f"Choose at most {_MOST_AT_ONCE} at a time.")
                return None

            return go_to_form

        return {
            each.name: options.Action(
                ask(each.name), each.name, each.label, each.label, [action_location]
            )
            for each in self.object_actions
            if each.in_bulk and action_location == ActionLocation.CHANGE_LIST
        }

    def action_view(self, request: HttpRequest, name: str) -> HttpResponse:
        action = next((each for each in self.object_actions if each.name == name), None)
        pks = list(filter(_is_id, request.GET.get("ids", "").split(",")))
        things = list(self.get_queryset(request).filter(pk__in=pks[:_MOST_AT_ONCE]))
        if not (action and things) or (len(things) > 1 and not action.in_bulk):
            raise Http404
        sent = (request.POST, request.FILES) if request.method == "POST" else ()
        form = action.form(*sent, target=things[0])
        if form.is_valid():
            by = Actor(request.user.get_username(), form.cleaned_data["reason"])
            try:
                with transaction.atomic():
                    if action.in_bulk:
                        self.lock_all([thing.pk for thing in things])
                    asked = Asked(request, by, form.cleaned_data)
                    targets = [things] if action.all_at_once else things
                    results = [action.run(target, asked) for target in targets]
            except (InvalidInput, Conflict) as error:
                form.add_error(None, f"{error}")
            else:
                if isinstance(results[0], HttpResponse):
                    return results[0]
                messages.success(request, f"{action.label}: done for {listed(things)}.")
                return redirect(self.page_after(request, things))
        title = f"{action.label}: {listed(things)}"
        shown = {"form": form, "explanation": action.explanation, "submit": action.label}
        return panels.page(request, title, back=self.page_after(request, things), **shown)

    def page_after(self, request: HttpRequest, things: list[Any]) -> str:
        remains = (
            self.has_pages
            and len(things) == 1
            and self.get_queryset(request).filter(pk=things[0].pk).exists()
        )
        return panels.address(self.model, things[0].pk if remains else None)


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) < 19
