"""The `gpubroker` command. Its modules import lazily whatever only some commands need."""

import sys
lazy from importlib.metadata import entry_points

import typer

from gpubroker.cli import (
    accounts,
    executors,
    files,
    fleet,
    imports,
    jobs,
    secrets,
    settings,
    submit,
)
from gpubroker.cli.output import complain, exit_code_for
from gpubroker.errors import Refusal

_SERVER_COMMANDS = ("up", "backup", "demo", "manage", "server", "simulate")

app = typer.Typer(
    help="Send each GPU job to hardware that can run it, and see why a job waits.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for module in (submit, jobs, files, secrets, fleet, accounts, imports, executors, settings):
    app.add_typer(module.commands)


def main() -> None:
    # httpx would load its own command line, at a fifth of our start-up time, and does without.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        _add_server_commands(next(iter(sys.argv[1:]), "--help"))
        app(prog_name="gpubroker")
    except (Refusal, OSError) as error:
        complain(error)
        sys.exit(exit_code_for(error))


def _add_server_commands(asked_for: str) -> None:
    """Only when they may be wanted, since looking for them would slow every command."""
    if asked_for not in (*_SERVER_COMMANDS, "--help"):
        return
    installed = entry_points(group="gpubroker.commands")
    for entry_point in installed:
        app.add_typer(entry_point.load())
    if not installed and asked_for in _SERVER_COMMANDS:
        raise Refusal(f"`{asked_for}` needs the server; install it with `pip install .` in a clone")
