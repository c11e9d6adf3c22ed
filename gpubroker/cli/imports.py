import select
import sys
from pathlib import Path
from typing import Annotated, Any
lazy import gzip

import typer

from gpubroker.cli.connection import connect
from gpubroker.cli.output import AsJson, counted, print_json, print_table, remark, say
from gpubroker.errors import BrokerError, InvalidInput
from gpubroker.protocol import path

commands = typer.Typer()
PANEL = "Running a site"

_MOST_ROWS = 40


@commands.command("import", rich_help_panel=PANEL)
def import_files(
    files: Annotated[
        list[Path] | None, typer.Argument(help="A tool's output. With none, or -, standard input.")
    ] = None,
    site: Annotated[str | None, typer.Option(help="Not needed for CRIC's queue list.")] = None,
    node: Annotated[
        str | None,
        typer.Option(help="For a file that names no node. The default is the file's name."),
    ] = None,
    format_name: Annotated[
        str | None, typer.Option("--format", help="Recognised if left out.")
    ] = None,
    partition: Annotated[str | None, typer.Option(help="Take only this Slurm partition.")] = None,
    accelerator: Annotated[
        list[str] | None, typer.Option(help="type=MODEL,count=N. With --node, no file is needed.")
    ] = None,
    node_map: Annotated[
        Path | None, typer.Option(help="A JSON file of node names and GPU models.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would change.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Take hardware from nvidia-smi, rocm-smi, amd-smi, Kubernetes, Slurm or CRIC."""
    if node and len(files or ()) > 1:
        raise InvalidInput("--node names one node; with several files, each file's name is used")
    shared = {
        "format": format_name,
        "partition": partition,
        "accelerator": accelerator,
        "node": node,
    }
    sources: list[tuple[str, bytes, dict[str, Any]]] = []
    if node_map:
        sources.append((f"{node_map}", node_map.read_bytes(), {"format": "node-map"}))
    if not files and (not (node_map or (accelerator and node)) or _is_piped()):
        files = [Path("-")]
    for file in files or ():
        if file != Path("-"):
            sources.append((f"{file}", file.read_bytes(), shared | {"node": node or file.stem}))
        elif sys.stdin.isatty():
            raise InvalidInput("name a file, or pipe a tool's output in")
        else:
            sources.append(("standard input", sys.stdin.buffer.read(), shared))
    if any(not data for _, data, _ in sources):
        raise InvalidInput(f"{next(name for name, data, _ in sources if not data)} is empty")
    if accelerator and node and not files:
        sources.append(("--accelerator", b"", shared))

    client = connect()

    def send(name: str, data: bytes, query: dict[str, Any], *, dry_run: bool) -> Any:
        try:
            return client.send(
                "POST",
                path("sites", site, "imports") if site else "imports",
                gzip.compress(data, compresslevel=1),
                query=query | {"dry_run": dry_run},
                headers={"Content-Encoding": "gzip"},
                repeatable=True,
            ).json() | {"file": name}
        except BrokerError as error:
            hint = f" (--{error.field})" if error.field in ("site", "node", "partition") else ""
            raise type(error)(f"{name}: {error}{hint}", error.status) from None

    # One bad file among several must change nothing, so all are tried first.
    results = (
        [send(*source, dry_run=True) for source in sources] if dry_run or len(sources) > 1 else []
    )
    _refuse_repeated_nodes(results)
    if not dry_run:
        results = [send(*source, dry_run=False) for source in sources]
    if as_json:
        print_json(results)
    else:
        _show(results, dry_run)


def _is_piped() -> bool:
    """A script's idle standard input is not waited for."""
    if sys.stdin.isatty() or not select.select([sys.stdin], [], [], 1)[0]:
        return False
    return bool(sys.stdin.buffer.peek(1))  # type: ignore[union-attr]


def _refuse_repeated_nodes(results: list[Any]) -> None:
    first_in: dict[tuple[str, str], Any] = {}
    for result in results:
        for node in result["nodes"]:
            first = first_in.setdefault((result["format"], node["node"]), result)
            if first is not result:
                raise InvalidInput(
                    f"{first['file']} and {result['file']} both describe {node['node']}"
                )


def _show(results: list[Any], dry_run: bool) -> None:
    nodes = [node for result in results for node in result["nodes"]]
    sites = [site for result in results for site in result["sites"]]
    if sites:
        rows = ([s["site"], s["outcome"], "yes" if s["gpu_capable"] else "no"] for s in sites)
        print_table(["Site", "Outcome", "GPU capable"], rows)
    if news := [node for node in nodes if node["outcome"] != "unchanged"]:
        rows = (
            [n["node"], n["outcome"], n["gpus"], "; ".join(n["differences"])]
            for n in news[:_MOST_ROWS]
        )
        print_table(["Node", "Outcome", "GPUs", "What changed"], rows)
        if len(news) > _MOST_ROWS:
            say(f"and {len(news) - _MOST_ROWS:,} more; --json lists them all")
    if nodes:
        gpus = sum({node["node"]: node["gpus"] or 0 for node in nodes}.values())
        total = counted(len({node["node"] for node in nodes}), "node")
        say(f"{total} with {counted(gpus, 'GPU')}; {len(nodes) - len(news):,} unchanged.")
    for note in dict.fromkeys(note for result in results for note in result["notes"]):
        remark(f"Note: {note}")
    if dry_run:
        say("This was a dry run: nothing was changed.")
