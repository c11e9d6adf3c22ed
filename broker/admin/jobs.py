import shlex
from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.paginator import InfinitePaginator
from unfold.widgets import UnfoldAdminSelectWidget

from broker.admin.base import Action, ReasonForm, ScopedAdmin, SiteFilter
from broker.admin.explanation import explanation_panel
from broker.admin.panels import Panel, ago, badge, facts, when
from broker.admin.scope import caller_of
from broker.brokerage.explanations import explain_job
from gpubroker.protocol.jobs import JobSpec
from jobs import logs
from jobs.lifecycle import actions
from jobs.models import Job
from jobs.records import read_jobs
from jobs.requirements.wording import described

_LOG_SHOWN_BYTES = 32 << 10
_NAMES_SEARCHED = 100_000


class SettleForm(ReasonForm):
    state = forms.ChoiceField(
        label="What became of it",
        choices=[
            ("lost", "It is gone: try it again"),
            ("succeeded", "It succeeded"),
            ("failed", "It failed"),
        ],
        widget=UnfoldAdminSelectWidget,
    )


class JobProblemFilter(admin.SimpleListFilter):
    title, parameter_name = "problem", "problem"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("flagged", "silent gateway"), ("parked", "parked")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        narrow = {"flagged": queryset.flagged, "parked": queryset.parked}.get(self.value() or "")
        return narrow() if narrow else queryset


@admin.register(Job)
class JobAdmin(ScopedAdmin):
    list_display = ["id", "name", "project", "status", "asks_for", "where", "submitted"]
    list_display_links = ["id", "name"]
    list_filter = ["state", SiteFilter, JobProblemFilter]
    allowed_lookups = ["state__exact", "problem"]
    search_fields = ["name"]
    search_help_text = f"A job's id, or part of a name among the last {_NAMES_SEARCHED:,} jobs."
    paginator = InfinitePaginator
    ordering = ["-pk"]
    sortable_by = ()
    object_actions = [
        Action(
            "cancel",
            "Cancel",
            "A running job is stopped. Its submitter sees your name and reason.",
            lambda jobs, asked: actions.cancel(
                Job.objects.filter(pk__in=[j.pk for j in jobs]), asked.by
            ),
            applies=lambda job: not job.finished_at,
            in_bulk=True,
            all_at_once=True,  # each job's GPUs must be locked after all of the jobs
        ),
        Action(
            "settle",
            "Settle",
            "Its gateway fell silent. Look in the batch system first, or it may run twice.",
            lambda job, asked: actions.settle(job, asked.fields["state"], asked.by),
            applies=lambda job: Job.objects.flagged().filter(pk=job.pk).exists(),
            form=SettleForm,
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> Any:
        return (
            super()
            .get_queryset(request)
            .prefetch_related("project", "site", "attempt__allocations")
        )

    def get_list_select_related(self, request: HttpRequest) -> list[str]:
        return []  # a join would be planned over the whole table

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Job], search_term: str
    ) -> Any:
        if (term := search_term.strip()).isdecimal():
            return queryset.filter(pk=int(term[:18])), False
        if term:
            newest = Job.objects.order_by("-pk").values_list("pk", flat=True)
            oldest = next(iter(newest[_NAMES_SEARCHED : _NAMES_SEARCHED + 1]), 0)
            queryset = queryset.filter(pk__gt=oldest, name__icontains=term)
        return queryset, False

    def panels(self, request: HttpRequest, job: Job) -> Iterator[Panel]:
        caller = caller_of(request)
        shown = read_jobs([job.pk])[0].detail(caller)
        yield facts(
            shown.name or "Job",
            {
                "State": badge(job.state),
                "Outcome": shown.outcome,
                "Project": f"{shown.project}, submitted by {shown.submitter}",
                "Asks for": shown.asks_for,
                "Command": shlex.join(shown.command),
                "Environment": "\n".join(f"{name}={value}" for name, value in shown.env.items()),
                "Secrets": ", ".join(shown.secrets),
                "Inputs": "\n".join(_inputs_of(shown)),
                "Outputs": ", ".join(shown.outputs),
                "Checkpoint": ", ".join(shown.checkpoint),
                "Saved every": shown.checkpoint_every_s and f"{shown.checkpoint_every_s:,} s",
                "Held results": "\n".join(filter(None, (each.holding for each in shown.attempts))),
                "Image": shown.image,
                "Workdir": shown.workdir,
                "Wall time": shown.walltime_s and f"{shown.walltime_s:,} s",
                "Grace": f"{shown.grace_s:,} s",
            },
            half=True,
        )
        yield Panel(
            "Events",
            ["When", "Event", ""],
            [[when(e.at), e.event, e.message] for e in shown.events],
            half=True,
        )
        yield explanation_panel(explain_job(job, caller))
        yield Panel(
            "Attempts",
            ["Attempt", "State", "Where", "GPUs", "Started", "Ended", "Exit code"],
            [
                [
                    a.attempt,
                    badge(a.state),
                    a.place + f" (batch job {a.batch_id})" * bool(a.batch_id),
                    ", ".join(a.gpus) or a.gpu_count,
                    when(a.started_at),
                    when(a.ended_at),
                    a.exit_code,
                ]
                for a in shown.attempts
            ],
        )
        tail = logs.tail([each.attempt for each in shown.attempts], _LOG_SHOWN_BYTES)
        text = tail.decode(errors="replace").replace("\0", "\ufffd")
        yield Panel("The end of its log", text=text, if_empty="It has printed nothing.")

    @admin.display(description="State")
    def status(self, job: Job) -> str:
        return badge(job.state)

    def asks_for(self, job: Job) -> str:
        return described(job.requirement)[1]

    def where(self, job: Job) -> str:
        nodes = [each.node_name for each in job.attempt.allocations.all()] if job.attempt else []
        return ", ".join(f"{job.site}/{node}".rstrip("/") for node in nodes)

    def submitted(self, job: Job) -> str:
        return ago(job.submitted_at)


def _inputs_of(job: JobSpec) -> Iterator[str]:
    if job.upload:
        yield f"upload {job.upload[:12]}"
    for each in job.inputs:
        source = f"upload {each.upload[:12]}" if each.upload else f"the outputs of job {each.job}"
        yield f"{each.path}: {source}"
