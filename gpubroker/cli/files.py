"""The commands that send, fetch, list and delete files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any
lazy import logging

import typer

from gpubroker.cli.connection import connect
from gpubroker.cli.jobs import PANEL, local_time
from gpubroker.cli.output import (
    AsJson,
    ExitCode,
    complain,
    exit_code_for,
    print_json,
    print_table,
    remark,
    say,
)
from gpubroker.cli.progress import progress_bar
from gpubroker.errors import Refusal
lazy from gpubroker.client import Client
lazy from gpubroker.protocol.files import size_in_words

commands = typer.Typer()
files = typer.Typer(help="Send, list, fetch or delete stored files.", no_args_is_help=True)
commands.add_typer(files, name="files", rich_help_panel=PANEL)

Project = Annotated[str | None, typer.Option(help="Needed if you are in several.")]
Only = Annotated[
    list[str] | None, typer.Option("--file", "--only", help="Just this file, directory or pattern.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]


@commands.command(rich_help_panel=PANEL)
def fetch(
    ids: Annotated[list[int], typer.Argument(metavar="JOB...", min=0)],
    to: Annotated[
        Path | None,
        typer.Option(help="The default is job-ID, here. Several jobs each get a job-ID inside it."),
    ] = None,
    only: Only = None,
    checkpoint: Annotated[
        bool, typer.Option("--checkpoint", help="The latest checkpoint, even of a running job.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Download the outputs that jobs declared. After a cut, the same command carries on."""
    client, ids, fetched, exit_code = connect(), list(dict.fromkeys(ids)), list[str](), 0
    for job_id in ids:
        directory = to if to and len(ids) == 1 else (to or Path()) / f"job-{job_id}"
        try:
            with progress_bar() as progress, _notices() as notices:
                paths = client.fetch(
                    job_id,
                    directory,
                    only=only or (),
                    checkpoint=checkpoint,
                    overwrite=overwrite,
                    progress=progress,
                )
        except (Refusal, OSError) as error:  # one job's trouble does not cost the others
            is_named = len(ids) == 1 or f"{error}".startswith(f"job {job_id} ")
            complain(error, about="" if is_named else f"job {job_id}")
            exit_code = exit_code or exit_code_for(error)
            continue
        fetched += (names := [f"{each}" for each in paths])
        if names and not as_json:
            say("\n".join(names))
        if not names:
            complain(
                f"job {job_id} wrote none of the outputs that it declared; "
                f"`gpubroker files list --job {job_id}` shows what any earlier attempt did"
            )
        if notices or not names:
            exit_code = exit_code or ExitCode.FAILED
    if as_json:
        print_json(fetched)
    raise typer.Exit(exit_code)


@files.command("upload")
def upload_files(
    source: Annotated[Path, typer.Argument(help="A directory or file.")],
    exclude: Annotated[
        list[str] | None, typer.Option(help="A name or pattern to leave out.")
    ] = None,
    include_ignored: Annotated[
        bool, typer.Option("--include-ignored", help="Also send what .gitignore lists.")
    ] = False,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Send files now, and print the id for `submit --input PATH=upload:ID`."""
    upload_id = upload(connect(), source, exclude or (), include_ignored, project)
    print_json({"upload": upload_id}) if as_json else say(upload_id)


@files.command("list")
def list_files(
    project: str | None = None,
    kind: Annotated[
        str | None, typer.Option(help="upload, outputs, checkpoint or cut_off.")
    ] = None,
    job: int | None = None,
    owner: str | None = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: AsJson = False,
) -> None:
    """List your projects' uploads, outputs and checkpoints, newest first."""
    client = connect()
    filters = {"project": project, "kind": kind, "job": job, "owner": owner}
    found = list(islice(client.files(**filters), limit + 1))
    if as_json:
        print_json(found[:limit])
        return
    print_table(
        ["Id", "Kind", "Job", "Name", "Owner", "Project", "Files", "Size", "Stored"],
        (
            [
                *(each.id, each.kind, each.job, each.name, each.owner, each.project),
                f"{each.files:,}",
                size_in_words(each.size),
                local_time(each.stored_at) if each.stored_at else "not all sent",
            ]
            for each in found[:limit]
        ),
    )
    if len(found) > limit:
        remark(f"There are more than {limit}; raise --limit to see them.")
    for each in client.pages("projects"):
        if any(file_set.project == each["name"] for file_set in found):
            remark(f"{each['name']} uses {storage_of(each)}.")


@files.command("fetch")
def fetch_files(
    set_id: Annotated[int, typer.Argument(metavar="ID", help="From `files list`.", min=0)],
    to: Annotated[Path | None, typer.Option(help="The default is files-ID, here.")] = None,
    only: Only = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Download stored files, such as an earlier attempt's outputs, or the checkpoint before."""
    with progress_bar() as progress:
        paths = connect().fetch_files(
            set_id, to or f"files-{set_id}", only=only or (), overwrite=overwrite, progress=progress
        )
    names = [f"{each}" for each in paths]
    print_json(names) if as_json else say("\n".join(names))


@files.command("delete")
def delete_files(
    ids: Annotated[list[int], typer.Argument(metavar="ID...", help="From `files list`.")],
    as_json: AsJson = False,
) -> None:
    """Delete stored files for good. Those that an unfinished job needs are refused."""
    client = connect()
    freed = sum(client.delete_files(each) for each in dict.fromkeys(ids))
    print_json({"freed_bytes": freed}) if as_json else say(f"Freed {size_in_words(freed)}.")


def upload(
    client: Client,
    source: Path,
    exclude: Sequence[str],
    include_ignored: bool,
    project: str | None,
) -> str:
    with progress_bar() as progress, _notices():
        return client.upload(
            source, exclude, include_ignored=include_ignored, project=project, progress=progress
        )


def storage_of(project: dict[str, Any]) -> str:
    quota = project["max_storage_mib"]
    limit = "" if quota is None else f" of {size_in_words(quota << 20)}"
    return size_in_words(project["stored_bytes"]) + limit


@contextmanager
def _notices() -> Iterator[list[str]]:
    """Says what the client would have logged."""
    said: list[str] = []

    def say_instead(record: logging.LogRecord) -> bool:
        said.append(record.getMessage())
        remark(said[-1])
        return False

    logger = logging.getLogger("gpubroker.client")
    logger.addFilter(say_instead)
    try:
        yield said
    finally:
        logger.removeFilter(say_instead)
