"""Logging in, and the commands that add users and tokens."""

import sys
from typing import Annotated
lazy from datetime import UTC, datetime, timedelta

import typer

from gpubroker.cli import flag_values
from gpubroker.cli.connection import connect
from gpubroker.cli.flag_values import given
from gpubroker.cli.output import AsJson, print_json, print_table, say
from gpubroker.protocol import path
lazy from gpubroker import config
lazy from gpubroker.client import Client

commands = typer.Typer()
PANEL = "Administration"

users = typer.Typer(help="Add or change a user.", no_args_is_help=True)
tokens = typer.Typer(help="Issue, list or revoke tokens.", no_args_is_help=True)
commands.add_typer(users, name="user", rich_help_panel=PANEL)
commands.add_typer(tokens, name="token", rich_help_panel=PANEL)

Password = Annotated[
    bool, typer.Option("--password", help="Ask for a password, to log in to the admin.")
]


@commands.command(rich_help_panel="Logging in")
def login(
    url: Annotated[str, typer.Argument(envvar="GPUBROKER_URL", help="The broker's address.")],
    token: Annotated[
        str | None, typer.Option(envvar="GPUBROKER_TOKEN", help="Asked for if left out.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Remember a broker and your token."""
    token = token or _secret("Token")
    client = Client(url, token or "none", retry=False)
    me = client.call("GET", "me")
    config.save(config.Login(client.url, token))
    if as_json:
        print_json(me)
    else:
        projects = ", ".join(me["projects"]) or "none"
        say(f"Logged in to {client.url} as {me['name']}. Projects: {projects}.")


@commands.command(rich_help_panel="Logging in")
def logout() -> None:
    """Forget the remembered token. It stays valid until it is revoked."""
    config.forget()


@users.command("add")
def add_user(
    name: str,
    project: Annotated[list[str] | None, typer.Option(help="Make them a member.")] = None,
    manages: Annotated[
        list[str] | None, typer.Option(help="Make them a manager of this site.")
    ] = None,
    admin: Annotated[bool, typer.Option("--admin", help="Let them do everything.")] = False,
    password: Password = False,
    as_json: AsJson = False,
) -> None:
    """Add a user. `gpubroker token add --user NAME` then lets them in."""
    body = {
        "username": name,
        "is_admin": admin,
        "projects": project or [],
        "managed_sites": manages or [],
    }
    user = connect().call(
        "POST", "users", body | ({"password": _secret("Password")} if password else {})
    )
    print_json(user) if as_json else say(f"Added the user {name}.")


@users.command("set")
def set_user(
    name: str,
    project: Annotated[list[str] | None, typer.Option(help="Replaces their projects.")] = None,
    manages: Annotated[
        list[str] | None, typer.Option(help="Replaces the sites that they manage.")
    ] = None,
    admin: bool | None = None,
    active: Annotated[
        bool | None, typer.Option(help="An inactive user's tokens stop working.")
    ] = None,
    password: Password = False,
    as_json: AsJson = False,
) -> None:
    """Change a user."""
    body = given(
        projects=project,
        managed_sites=manages,
        is_admin=admin,
        is_active=active,
        password=_secret("Password") if password else None,
    )
    user = connect().call("PATCH", path("users", name), body)
    print_json(user) if as_json else say(f"Changed the user {name}.")


@tokens.command("add")
def add_token(
    user: Annotated[str | None, typer.Option(help="The default is you.")] = None,
    site: Annotated[str | None, typer.Option(help="For this site's agents or gateway.")] = None,
    name: Annotated[str, typer.Option(help="What it is for.")] = "",
    expires_in: Annotated[str | None, typer.Option(help="Such as 90d.")] = None,
    as_json: AsJson = False,
) -> None:
    """Issue a token, and print it this once."""
    lasts = timedelta(seconds=min(flag_values.seconds(expires_in), 10**10)) if expires_in else None
    expires_at = None if lasts is None else datetime.now(UTC) + lasts
    issued = connect().call(
        "POST", "tokens", given(user=user, site=site, name=name, expires_at=expires_at)
    )
    print_json(issued) if as_json else say(issued["token"])


@tokens.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens that you may revoke."""
    rows = list(connect().pages("tokens"))
    if as_json:
        print_json(rows)
        return
    fields = ("id", "starts_with", "user", "site", "name", "expires_at", "revoked_at")
    print_table(
        ["Id", "Starts with", "User", "Site", "Name", "Expires", "Revoked"],
        ([row[f] for f in fields] for row in rows),
    )


@tokens.command("revoke")
def revoke_token(token_id: Annotated[int, typer.Argument(metavar="ID")]) -> None:
    """End a token at once."""
    connect().call("DELETE", f"tokens/{token_id}")


def _secret(name: str) -> str:
    """Typed unseen, or piped in."""
    if sys.stdin.isatty():
        return f"{typer.prompt(name, hide_input=True, err=True)}".strip()
    return sys.stdin.readline().strip()
