"""`gpubroker secret`."""

import os
import sys
from typing import Annotated

import typer

from gpubroker.cli.connection import connect
from gpubroker.cli.jobs import PANEL
from gpubroker.cli.output import AsJson, print_json, print_table, remark
from gpubroker.errors import InvalidInput
lazy from gpubroker.decoding import decode_text

commands = typer.Typer()
secret = typer.Typer(help="Set, list or delete your secrets.", no_args_is_help=True)
commands.add_typer(secret, name="secret", rich_help_panel=PANEL)

_MOST_READ_BYTES = 1 << 20


@secret.command("set", context_settings={"allow_extra_args": True})
def set_secret(
    context: typer.Context,
    name: str,
    from_env: Annotated[
        bool, typer.Option("--from-env", help="Take the value of your variable of that name.")
    ] = False,
) -> None:
    """Store a secret for `submit --secret NAME`. The value is asked for, or read from a pipe."""
    if context.args or "=" in name:
        raise InvalidInput("give only the name: others can read a command line, and shells keep it")
    if from_env:
        value = os.environ.get(name, "")
    elif sys.stdin.isatty():
        value = typer.prompt("Value", hide_input=True, err=True)
    else:
        text = decode_text(sys.stdin.buffer.read(_MOST_READ_BYTES))
        # The newline after a token is not part of it, but a key of several lines needs its last.
        value = text if "\n" in text.rstrip("\r\n") else text.rstrip("\r\n")
    if not value:
        raise InvalidInput(f"{name} is not set here" if from_env else "the value is empty")
    connect().set_secret(name, value)
    remark(f"Stored {name}. A site that runs a job with `--secret {name}` can read it.")


@secret.command("list")
def list_secrets(as_json: AsJson = False) -> None:
    """List their names. Nothing shows a value."""
    rows = list(connect().pages("secrets"))
    if as_json:
        print_json(rows)
    else:
        print_table(["Secret", "Set"], ([row["name"], row["set_at"][:10]] for row in rows))


@secret.command("delete")
def delete_secret(name: str) -> None:
    """A job that is running keeps it, and one that waits will fail to start."""
    connect().delete_secret(name)
    remark(f"Deleted {name}.")
