"""Commands about jobs that have been submitted."""

import shlex
from itertools import islice
from typing import Annotated, Any
lazy from datetime import datetime

import typer
lazy from msgspec import convert

from gpubroker.cli import following
from gpubroker.cli.connection import connect
from gpubroker.cli.output import (
    AsJson,
    ExitCode,
    complain,
    counted,
    print_json,
    print_table,
    remark,
    say,
)
lazy from gpubroker.protocol.explanations import Explanation
lazy from gpubroker.protocol.jobs import Job

commands = typer.Typer()
PANEL = "Jobs"

JobId = Annotated[int, typer.Argument(metavar="JOB", min=0)]


@commands.command(rich_help_panel=PANEL)
def jobs(
    state: Annotated[list[str] | None, typer.Option(help="Repeat it for several.")] = None,
    site: str | None = None,
    project: str | None = None,
    submitter: str | None = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    filters = {"state": state, "site": site, "project": project, "submitter": submitter}
    found = list(islice(connect().pages("jobs", limit=min(limit + 1, 1000), **filters), limit + 1))
    if as_json:
        print_json(found[:limit])
        return
    print_table(
        ["Job", "Name", "Project", "State", "Submitted", "Where"],
        (
            [
                j.id,
                j.name or shlex.join(j.command)[:40],
                j.project,
                j.state,
                local_time(j.submitted_at),
                j.assignment,
            ]
            for j in convert(found[:limit], list[Job])
        ),
    )
    if len(found) > limit:
        remark(f"There are more than {limit}; raise --limit to see them.")


@commands.command(rich_help_panel=PANEL)
def show(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job and its history."""
    if as_json:
        print_json(connect().call("GET", f"jobs/{job_id}"))
        return
    job = connect().job(job_id)
    facts = {
        "Name": job.name,
        "State": job.state,
        "Outcome": job.outcome,
        "Project": f"{job.project}, submitted by {job.submitter}",
        "Command": shlex.join(job.command),
        "Asks for": job.asks_for,
        "Where": job.assignment,
        "GPUs": job.assignment and ", ".join(job.assignment.gpus),
        "Batch job": job.assignment and job.assignment.batch_id,
        "Note": job.attempts and job.attempts[-1].note,
        "Results": job.holding,
    }
    print_table(["Job", f"{job.id}"], ([name, value] for name, value in facts.items() if value))
    say("")
    print_table(["Time", "Event", ""], ([local_time(e.at), e.event, e.message] for e in job.events))


@commands.command(rich_help_panel=PANEL)
def why(job_id: JobId, as_json: AsJson = False) -> None:
    """Say why a job waits, or why other sites were passed over."""
    explanation = connect().call("GET", f"jobs/{job_id}/explain")
    (print_json if as_json else print_explanation)(explanation)


@commands.command(rich_help_panel=PANEL)
def logs(
    job_id: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the job ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what a job has printed."""
    if as_json:
        text = b"".join(connect().logs(job_id, follow=follow)).decode(errors="replace")
        print_json({"id": job_id, "log": text})
    else:
        following.print_log(connect(), job_id, follow=follow)


@commands.command(rich_help_panel=PANEL)
def cancel(
    ids: Annotated[list[int], typer.Argument(metavar="JOB...")], as_json: AsJson = False
) -> None:
    """Cancel jobs."""
    result = connect().call("POST", "jobs/cancel", {"ids": ids}, repeatable=True)
    if as_json:
        print_json(result)
    else:
        say(f"Cancelled {counted(len(result['cancelled']), 'job')}.")
    if result["already_finished"]:
        remark(f"Already finished: {' '.join(map(str, result['already_finished']))}")
    if result["not_found"]:
        complain(f"there is no job {', '.join(map(str, result['not_found']))}")
        raise typer.Exit(ExitCode.BAD_INPUT)


def print_explanation(answer: dict[str, Any]) -> None:
    explanation, rows = convert(answer, Explanation), []
    say(("" if explanation.job_state else f"{explanation.verdict}: ") + explanation.summary)
    for site, (first, *rest) in explanation.why_by_site():
        rows += [[site.site, site.verdict, first], *(["", "", line] for line in rest)]
    if rows:
        print_table(["Site", "Verdict", "Why"], rows)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
