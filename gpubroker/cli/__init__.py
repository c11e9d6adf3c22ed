"""The `gpubroker` command. Each command imports what it needs when it runs."""

import sys

import typer

from gpubroker.cli import accounts, executors, fleet, imports, jobs, settings, submit
from gpubroker.cli.output import ExitCode, complain
from gpubroker.errors import BrokerError, InvalidInput, Refusal, Unreachable

_SERVER_COMMANDS = ("up", "backup", "demo", "manage", "server", "simulate")

app = typer.Typer(
    help="Send each GPU job to hardware that can run it, and see why a job waits.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for module in (submit, jobs, fleet, accounts, imports, executors, settings):
    app.add_typer(module.commands)


def main() -> None:
    # httpx would load its own command line, at a fifth of our start-up time, and does without.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        _add_server_commands(next(iter(sys.argv[1:]), "--help"))
        app(prog_name="gpubroker")
    except (Refusal, OSError) as error:
        complain(
            f"{error.filename}: {error.strerror}"
            if isinstance(error, OSError) and error.filename
            else error
        )
        sys.exit(_exit_code(error))


def _add_server_commands(asked_for: str) -> None:
    """Only when they may be wanted, since looking for them would slow every command."""
    if asked_for not in (*_SERVER_COMMANDS, "--help"):
        return
    from importlib.metadata import entry_points

    installed = entry_points(group="gpubroker.commands")
    for entry_point in installed:
        app.add_typer(entry_point.load())
    if not installed and asked_for in _SERVER_COMMANDS:
        raise Refusal(f"`{asked_for}` needs the server; install it with `pip install .` in a clone")


def _exit_code(error: Exception) -> ExitCode:
    match error:
        case Unreachable():
            return ExitCode.UNREACHABLE
        case BrokerError(status=401 | 403):
            return ExitCode.NOT_ALLOWED
        case BrokerError(status=400 | 404 | 413) | InvalidInput() | OSError():
            return ExitCode.BAD_INPUT
    return ExitCode.FAILED
