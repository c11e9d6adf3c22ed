"""Which broker to talk to, and with what token."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gpubroker.errors import BrokerError
from gpubroker.private_files import write_private


class Login(NamedTuple):
    url: str
    token: str


def find(url: str | None = None, token: str | None = None) -> Login:
    """The arguments, the environment, `gpubroker login`, or else a stack running here."""
    url = (url or os.environ.get("GPUBROKER_URL") or "").rstrip("/")
    token = (token or os.environ.get("GPUBROKER_TOKEN") or "").strip()
    if url and token:
        return Login(url, token)
    for saved in _saved():
        if url in ("", saved.url):  # a saved token is never sent to another address
            return Login(saved.url, token or saved.token)
    if url:
        raise BrokerError(
            f"there is no token for {url}; set GPUBROKER_TOKEN or run `gpubroker login`", 401
        )
    raise BrokerError(
        "no broker is known; run `gpubroker login`, set GPUBROKER_URL and GPUBROKER_TOKEN, "
        "or start one here with `gpubroker up`",
        401,
    )


def save(login: Login, name: str = "login.json") -> Path:
    path = _directory() / name
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_private(path, json.dumps(login._asdict()))
    return path


def forget(name: str = "login.json") -> None:
    (_directory() / name).unlink(missing_ok=True)


@contextmanager
def announced(login: Login) -> Iterator[None]:
    """Lets this user's command line find a local stack for as long as this process runs it."""
    name = f"stack-{os.getpid()}.json"
    with suppress(OSError):  # a service account may have no home
        save(login, name)
    try:
        yield
    finally:
        with suppress(OSError):
            forget(name)


def _directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "gpubroker"


def is_a_guess() -> bool:
    """Whether only its being the newest picks one of the stacks that are running here."""
    is_named = os.environ.get("GPUBROKER_URL") or (_directory() / "login.json").exists()
    return not is_named and len(_stacks()) > 1


def _stacks() -> list[Path]:
    running = filter(_is_running, _directory().glob("stack-*.json"))
    return sorted(running, key=os.path.getmtime, reverse=True)


def _saved() -> Iterator[Login]:
    for path in [_directory() / "login.json", *_stacks()]:
        try:
            yield Login(**json.loads(path.read_text()))
        except FileNotFoundError:
            continue
        except ValueError, TypeError:
            raise BrokerError(
                f"{path} is damaged; delete it and run `gpubroker login`", 401
            ) from None


def _is_running(announcement: Path) -> bool:
    try:
        os.kill(int(announcement.stem.removeprefix("stack-")), 0)
    except OSError, ValueError:
        return False
    return True
