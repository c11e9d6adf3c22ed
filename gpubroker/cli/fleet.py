"""Commands about what hardware there is, and who used it."""

import sys
from collections import Counter
from typing import Annotated

import typer

from gpubroker.cli.connection import connect
from gpubroker.cli.output import AsJson, print_json, print_table, remark
from gpubroker.protocol import path

commands = typer.Typer()
PANEL = "The fleet"


@commands.command(rich_help_panel=PANEL)
def gpus(site: str | None = None, as_json: AsJson = False) -> None:
    """What GPUs exist, and how many are free."""
    client = connect()
    rows = sorted(
        client.pages("gpu-summary", site=site), key=lambda row: (row["site"], row["model"] or "")
    )
    if as_json:
        print_json(rows)
        return
    closed = {s["name"]: _why_closed(s) for s in client.pages("sites")}
    print_table(
        ["Site", "Model", "VRAM", "Microarchitecture", "CUDA", "Driver", "GPUs", "Free"],
        (
            [
                row["site"],
                (row["model"] or "unknown") + " (MIG)" * row["mig"],
                f"{row['sold_gb']}GB" if row["sold_gb"] else "unknown",
                *(row[name] for name in ("microarchitecture", "cuda", "driver", "gpus")),
                closed.get(row["site"])
                or ("ask its batch system" if row["idle"] is None else row["idle"]),
            ]
            for row in rows
        ),
    )
    if not rows:
        remark("No live node has reported a GPU.")


def _why_closed(site: dict[str, object]) -> str:
    if site["state"] != "online":
        return f"none: the site is {site['state']}"
    return "" if site["gpu_capable"] else "none: the site is not gpu_capable"


@commands.command(rich_help_panel=PANEL)
def sites(as_json: AsJson = False) -> None:
    """List the sites."""
    client = connect()
    rows = list(client.pages("sites"))
    if as_json:
        print_json(rows)
        return
    seen = Counter[str]()
    for row in client.pages("gpu-summary"):
        seen[row["site"]] += row["gpus"]
    print_table(
        ["Site", "State", "Placement", "Takes", "GPUs", "GPU cap"],
        (
            [s["name"], s["state"], s["placement"], _takes(s), seen[s["name"]], s["max_gpus"]]
            for s in rows
        ),
    )


def _takes(site: dict[str, object]) -> str:
    kinds = ["GPU"] * bool(site["gpu_capable"]) + ["CPU"] * (not site["gpu_only"])
    return f"{' and '.join(kinds) or 'no'} jobs"


@commands.command(rich_help_panel=PANEL)
def nodes(site: Annotated[str, typer.Option()], as_json: AsJson = False) -> None:
    """List a site's nodes, and what is wrong with any."""
    rows = list(connect().pages(path("sites", site, "nodes")))
    if as_json:
        print_json(rows)
        return
    print_table(
        ["Node", "State", "GPUs", "Busy", "Source", "Reported", "Flags"],
        (
            [
                node["name"],
                node["state"],
                ", ".join(
                    f"{n} x {model}"
                    for model, n in Counter(g["model"] or "unknown" for g in node["gpus"]).items()
                ),
                sum(gpu["state"] == "busy" for gpu in (*node["gpus"], *node["missing_gpus"])),
                node["source"],
                f"{node['age_s']:,} s ago",
                "; ".join(
                    filter(
                        None,
                        [", ".join(node["flags"]), node["quarantine_reason"], node["unavailable"]],
                    )
                ),
            ]
            for node in rows
        ),
    )


@commands.command(rich_help_panel=PANEL)
def usage(
    since: Annotated[
        str | None, typer.Option(help="A date or time. The default is 30 days ago.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="Not included. The default is now.")] = None,
    project: str | None = None,
    site: str | None = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """GPU-hours by project, site and model."""
    query = {"since": since, "until": until, "project": project, "site": site}
    if as_csv:
        sys.stdout.buffer.write(
            connect().send("GET", "usage", query=query | {"format": "csv"}).content
        )
        return
    report = connect().call("GET", "usage", query=query)
    if as_json:
        print_json(report)
        return
    print_table(
        ["Project", "Site", "Model", "Attempts", "GPU-hours"],
        (
            [r["project"], r["site"], r["model"], r["attempts"], f"{r['gpu_hours']:,.2f}"]
            for r in report["results"]
        ),
    )
