"""The commands that add and change sites, nodes and projects."""

from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from gpubroker.cli import flag_values
from gpubroker.cli.accounts import PANEL
from gpubroker.cli.connection import connect
from gpubroker.cli.files import storage_of
from gpubroker.cli.flag_values import given
from gpubroker.cli.output import AsJson, print_json, print_table, remark, say
from gpubroker.errors import InvalidInput, quoted
from gpubroker.protocol import path

commands = typer.Typer()
site = typer.Typer(help="Add or change a site.", no_args_is_help=True)
node = typer.Typer(help="Drain, resume, release, reset or remove a node.", no_args_is_help=True)
project = typer.Typer(help="Add, change or list projects.", no_args_is_help=True)
for _name, _group in (("site", site), ("node", node), ("project", project)):
    commands.add_typer(_group, name=_name, rich_help_panel=PANEL)

Cap = Annotated[str | None, typer.Option(help="The most GPUs in use at once, or `none`.")]
Site = Annotated[str, typer.Option("--site")]
Reason = Annotated[str | None, typer.Option(help="Kept in the journal.")]


class State(StrEnum):
    ONLINE = "online"
    DRAINING = "draining"
    OFFLINE = "offline"


class PlacementMode(StrEnum):
    DEVICE = "device"
    SITE = "site"


@site.command("add", help="Add a site. It takes GPU jobs unless --no-gpu-capable is given.")
@site.command("set", help="Change a site.")
def save_site(
    context: typer.Context,
    name: str,
    gpu_capable: bool | None = None,
    gpu_only: bool | None = None,
    placement: Annotated[
        PlacementMode | None,
        typer.Option(help="device: the broker picks the node. site: a batch system does."),
    ] = None,
    state: State | None = None,
    max_gpus: Cap = None,
    max_cpu_jobs: Annotated[int | None, typer.Option(help="For a batch site.")] = None,
    sharing: bool | None = None,
    has_apptainer: Annotated[
        bool | None, typer.Option(help="Whether its batch nodes have it.")
    ] = None,
    report_ttl: Annotated[
        str | None, typer.Option(help="How long a report holds, such as 10m.")
    ] = None,
    lease: Annotated[
        str | None, typer.Option(help="How long until a silent attempt is lost, such as 40m.")
    ] = None,
    max_grace: Annotated[
        str | None, typer.Option(help="The longest from TERM to KILL, such as 10m.")
    ] = None,
    manager: Annotated[list[str] | None, typer.Option(help="Replaces its managers.")] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    fields = given(
        gpu_capable=True if gpu_capable is None and context.info_name == "add" else gpu_capable,
        gpu_only=gpu_only,
        placement=placement,
        state=state,
        max_cpu_jobs=max_cpu_jobs,
        sharing=sharing,
        has_apptainer=has_apptainer,
        report_ttl_s=report_ttl and flag_values.seconds(report_ttl),
        lease_s=lease and flag_values.seconds(lease),
        max_grace_s=max_grace and flag_values.seconds(max_grace),
        managers=manager,
    )
    _save(context, "site", name, fields | _cap(max_gpus), reason, as_json)


@site.command("reset-gateway")
def reset_gateway(name: str, reason: Reason = None) -> None:
    """Forget its gateway's credential, so that another can enrol."""
    connect().call("POST", path("sites", name, "reset-executor"), {}, query={"reason": reason})
    remark(f"Done: the next gateway to start for {name} is enrolled.")


@project.command("add", help="Add a project.")
@project.command("set", help="Change a project.")
def save_project(
    context: typer.Context,
    name: str,
    weight: Annotated[float | None, typer.Option(help="Its share when projects compete.")] = None,
    max_gpus: Cap = None,
    quota: Annotated[
        list[str] | None, typer.Option(help="MODEL=GPUS, or `none`. Replaces them all.")
    ] = None,
    max_storage: Annotated[
        str | None, typer.Option(help="Its storage quota, such as 500GB, or `none`.")
    ] = None,
    trusted_site: Annotated[
        list[str] | None,
        typer.Option(help="Its jobs run only at these, or with `any` anywhere. Replaces them all."),
    ] = None,
    member: Annotated[list[str] | None, typer.Option(help="Replaces its members.")] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    pairs = (each.rpartition("=") for each in quota or () if each != "none")
    quotas = {model: _whole(most, "--quota") for model, _, most in pairs}
    fields = given(weight=weight, members=member, model_quotas=quotas if quota else None)
    if max_storage:
        fields["max_storage_mib"] = None if max_storage == "none" else flag_values.mib(max_storage)
    if trusted_site:
        fields["trusted_sites"] = [] if trusted_site == ["any"] else trusted_site
    _save(context, "project", name, fields | _cap(max_gpus), reason, as_json)


@project.command("list")
def list_projects(as_json: AsJson = False) -> None:
    """List your projects."""
    rows = list(connect().pages("projects"))
    if as_json:
        print_json(rows)
        return
    print_table(
        ["Project", "Weight", "GPU quota", "By model", "Storage", "Trusted sites", "Members"],
        (
            [
                p["name"],
                f"{p['weight']:g}",
                p["max_gpus"],
                ", ".join(f"{m}={n}" for m, n in p["model_quotas"].items()),
                storage_of(p),
                ", ".join(p["trusted_sites"]) or "any",
                ", ".join(p["members"]),
            ]
            for p in rows
        ),
    )


@node.command("drain", help="Let it finish its work, and give it no more.")
@node.command("resume", help="Undo a drain.")
@node.command("release", help="Lift its quarantine.")
@node.command("reset", help="Forget its agent's credential, so that another can enrol.")
@node.command("remove", help="Forget it, until it reports again.")
def change_node(context: typer.Context, name: str, site_name: Site, reason: Reason = None) -> None:
    address = path("sites", site_name, "nodes", name)
    call = partial(connect().call, query={"reason": reason})
    match context.info_name:
        case "release":
            call("POST", f"{address}/release", repeatable=True)
        case "reset":
            call("POST", path("sites", site_name, "reset-executor"), {"node": name})
        case "remove":
            call("DELETE", address)
        case verb:
            call("PATCH", address, {"state": "draining" if verb == "drain" else "online"})
    remark(f"Done: {context.info_name} {name}.")


def _save(
    context: typer.Context,
    noun: str,
    name: str,
    fields: dict[str, Any],
    reason: str | None,
    as_json: bool,
) -> None:
    call = partial(connect().call, query={"reason": reason})
    if is_new := context.info_name == "add":
        saved = call("POST", f"{noun}s", {"name": name} | fields)
    else:
        saved = call("PATCH", path(f"{noun}s", name), fields)
    print_json(saved) if as_json else say(f"{'Added' if is_new else 'Changed'} the {noun} {name}.")


def _cap(text: str | None) -> dict[str, int | None]:
    return (
        {} if text is None else {"max_gpus": None if text == "none" else _whole(text, "--max-gpus")}
    )


def _whole(text: str, flag: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise InvalidInput(f"{quoted(text)} is not a whole number of GPUs", flag)
    return int(text)
