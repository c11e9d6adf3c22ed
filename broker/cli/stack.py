"""Commands that run the broker itself."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory

import typer
lazy from django.core.management import execute_from_command_line

from broker.stack import DEFAULT_DATA_DIR
from broker.stack.roles import Role, become
from gpubroker.cli.output import remark, say
lazy from broker.demo.story import run_demo
lazy from broker.stack.backups import back_up
lazy from broker.stack.local import LocalStack, environment_of
lazy from gpubroker import config

commands = typer.Typer()
PANEL = "Running the broker"

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

DataDir = Annotated[
    Path,
    typer.Option(
        help="Holds the database, files, logs and keys.", show_default="~/.local/share/gpubroker"
    ),
]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]


@commands.command(rich_help_panel=PANEL)
def up(
    data_dir: DataDir = DEFAULT_DATA_DIR,
    port: Port = 8000,
    host: Host = "127.0.0.1",
    restore: Annotated[
        Path | None,
        typer.Option(
            help="Fill a new data directory from this backup.", exists=True, dir_okay=False
        ),
    ] = None,
    rotate_key: Annotated[
        bool, typer.Option("--rotate-key", help="Encrypt people's secrets under a new key.")
    ] = False,
) -> None:
    """Run PostgreSQL, Redis, the web server, a worker and beat until stopped."""
    with _running(data_dir, host, port, restore, rotate_key) as stack:
        _serve(stack)


@commands.command(rich_help_panel=PANEL)
def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False)], data_dir: DataDir = DEFAULT_DATA_DIR
) -> None:
    """Write all the data of a running `up` to one file, for `up --restore`."""
    file.parent.stat()
    keys = back_up(environment_of(data_dir), file)
    remark(f"Wrote {file}, and {keys}, which opens people's secrets in it. Keep the two apart.")


@commands.command(rich_help_panel=PANEL)
def demo(port: Port = 0) -> None:
    """Start a throwaway broker with a simulated fleet, and show where some jobs go."""
    # The demo's sites and jobs must never land in a real broker's database.
    for variable in ("DATABASE_URL", "REDIS_URL", "GPUBROKER_FILE_STORE"):
        os.environ.pop(variable, None)
    with ExitStack() as undo:
        data_dir = Path(undo.enter_context(TemporaryDirectory(prefix="gpubroker-demo-")))
        stack = undo.enter_context(_running(data_dir, "127.0.0.1", port))
        undo.enter_context(run_demo(stack.url, stack.admin_token))
        if sys.stdout.isatty():
            say(f"\nThe admin's password is {(data_dir / 'admin.password').read_text().strip()}")
            _serve(stack)


@commands.command(
    rich_help_panel=PANEL,
    context_settings={"allow_extra_args": True, "allow_interspersed_args": False},
)
def manage(context: typer.Context, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Run a Django management command against the running stack, or the servers in DATABASE_URL."""
    if "GPUBROKER_SECRET_KEY" not in os.environ or data_dir != DEFAULT_DATA_DIR:
        os.environ.update(environment_of(data_dir))
    os.environ["DJANGO_SETTINGS_MODULE"] = "broker.settings"
    execute_from_command_line(["gpubroker manage", *context.args])


@commands.command(rich_help_panel=PANEL)
def server(
    role: Role,
    port: Port = 8000,
    host: Host = "127.0.0.1",
    secrets_dir: Annotated[
        Path, typer.Option(help="Where setup leaves the admin's login.")
    ] = Path(),
    restored: Annotated[
        bool, typer.Option("--restored", help="Tell setup that a snapshot was rolled back to.")
    ] = False,
) -> None:
    """Run one part of the broker, configured by the environment."""
    become(role, host, port, secrets_dir, restored)


class _Stopped(BaseException):
    pass


@contextmanager
def _running(
    data_dir: Path, host: str, port: int, backup: Path | None = None, rotate_key: bool = False
) -> Iterator[LocalStack]:
    def ignore_signals() -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def stop(*_: object) -> None:
        ignore_signals()  # a second Ctrl-C must not cut the clean-up short
        raise _Stopped

    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, stop)
    remark("Starting...")
    try:
        with (
            LocalStack(data_dir, host, port, backup, rotate_key) as stack,
            config.announced(config.Login(stack.url, stack.admin_token)),
        ):
            try:
                yield stack
            finally:
                ignore_signals()
    except _Stopped:
        raise typer.Exit from None


def _serve(stack: LocalStack) -> None:
    password = stack.data_dir / "admin.password"
    login = f"user admin, password in {password}" if password.exists() else "logins are as before"
    say(
        f"gpubroker is up at {stack.url}. Ctrl-C stops it.\n"
        f"  Admin  {stack.url}/admin/ ({login})\n"
        f"  API    {stack.url}/api/docs/ (token in {stack.data_dir}/admin.token)\n"
        f"  Logs   {stack.data_dir}/logs"
    )
    while True:
        time.sleep(0.2)
        for name in stack.revive_the_dead():
            with suppress(OSError):
                remark(f"{name} died, and has been started again")
