"""The pieces that pages are made of. Templates escape every cell that these do not build."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from broker.engine.explain.wording import duration

_TONES = {
    "good": ("online", "fits", "running", "succeeded", "free", "active", "created"),
    "busy": ("draining", "busy", "pending", "assigned", "queued", "changed"),
    "plain": (
        "cancelled",
        "stopped",
        "withdrawn",
        "unchanged",
        "revoked",
        "expired",
        "ignored",
        "in batch system",
    ),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}


@dataclass
class Panel:
    """A table, a chart or preformatted text, under a title."""

    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    if_empty: str = "None."
    note: object = ""
    text: str = ""
    chart: dict[str, str] = field(default_factory=dict)
    half: bool = False


def facts(title: str, pairs: dict[str, object], **more: Any) -> Panel:
    rows = [[format_html("<b>{}</b>", k), v] for k, v in pairs.items() if v not in (None, "")]
    return Panel(title, rows=rows, **more)


def page(request: HttpRequest, title: str, **context: Any) -> TemplateResponse:
    shared = admin.site.each_context(request)
    return TemplateResponse(request, "broker/page.html", shared | {"title": title} | context)


def address(model: type[Model], pk: object = None, **query: object) -> str:
    """An object's page, or else the list."""
    name = f"admin:{model._meta.app_label}_{model._meta.model_name}"
    if pk is not None:
        return reverse(f"{name}_change", args=[pk])
    return reverse(f"{name}_changelist") + (f"?{urlencode(query)}" if query else "")


def link(url: str, text: object) -> SafeString:
    return format_html('<a class="gb-link" href="{}">{}</a>', url, text)


def link_to(thing: Model) -> SafeString:
    return link(address(type(thing), thing.pk), thing)


def joined(items: Iterable[object], separator: str = ", ") -> SafeString:
    return format_html_join(separator, "{}", ((item,) for item in items))


def badge(word: str) -> SafeString:
    text = word.replace("_", " ")
    return format_html('<span class="gb-badge gb-{}">{}</span>', _TONE_OF.get(text, "bad"), text)


def bar(parts: Mapping[str, float], total: float, label: str = "") -> SafeString:
    """`parts` are amounts by tone."""
    pieces = ((tone, f"{100 * amount / (total or 1):.1f}") for tone, amount in parts.items())
    spans = format_html_join("", '<span class="gb-{}" style="width:{}%"></span>', pieces)
    return format_html(
        '<span class="gb-gauge"><span class="gb-bar">{}</span>{}</span>', spans, label
    )


def ago(moment: datetime | None) -> str:
    if moment is None:
        return "never"
    return f"{duration(max((timezone.now() - moment).total_seconds(), 0))} ago"


def when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC" if moment else ""
