"""The "where would this run?" form."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from broker.admin.explanation import explanation_panel
from broker.admin.fields import text_field
from broker.admin.panels import page
from broker.admin.scope import caller_of
from broker.brokerage.explanations import explain_request
from gpubroker.decoding import convert
from gpubroker.errors import InvalidInput, quoted
from jobs.models import DEFAULT_PROJECT, Project
from jobs.requirements.request import JobRequest, requirement_of
from jobs.submission import NewJob


def _number(label: str, **options: Any) -> forms.IntegerField:
    return forms.IntegerField(
        label=label, required=False, widget=UnfoldAdminIntegerFieldWidget, **options
    )


class MatchForm(forms.Form):
    count = _number("GPUs", initial=1, help_text="0 for a CPU-only job.")
    models = text_field(required=False, help_text="Such as A100, H100.")
    vram = text_field(label="VRAM", required=False, help_text="Such as 80GB.")
    cuda = text_field(label="CUDA", required=False, help_text="Such as 12.4.")
    driver = text_field(required=False, help_text="Such as 550.")
    share_mib = _number("Share (MiB)")
    cpus = _number("CPUs")
    memory_mib = _number("Memory (MiB)")
    architecture = text_field(
        required=False, help_text="PanDA's form, such as #&amp;nvidia:uarch=Hopper."
    )
    project = text_field(initial=DEFAULT_PROJECT)

    def job(self) -> NewJob:
        given = {
            name: value for name, value in self.cleaned_data.items() if value not in (None, "")
        }
        gpu = {
            name: given.pop(name)
            for name in ("count", "models", "vram", "cuda", "driver", "share_mib")
            if name in given
        }
        if "models" in gpu:
            gpu["models"] = gpu["models"].split(",")
        request = convert(given | {"gpu": gpu or None}, JobRequest)
        if not (project := Project.objects.filter(name=given["project"]).first()):
            raise InvalidInput(f"there is no project {quoted(given['project'])}")
        return NewJob(request, requirement_of(request), project.name, project.pk)


def match_page(request: HttpRequest) -> HttpResponse:
    form, shown = MatchForm(request.GET or None), []
    if form.is_valid():
        try:
            shown = [explanation_panel(explain_request(form.job(), caller_of(request)))]
        except InvalidInput as error:
            form.add_error(None, f"{error}")
    return page(
        request, "Where would this run?", form=form, method="get", submit="Ask", panels=shown
    )
