"""The whole stack on this machine: PostgreSQL, Redis, the web server, a worker and beat."""

import fcntl
import json
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import httpx

from broker.stack.backups import keys_beside, restore
from broker.stack.processes import Child, stop_together, wait_until
from broker.stack.roles import Role
from broker.stack.servers import Postgres, RedisServer
from gpubroker.errors import Refusal
from gpubroker.private_files import is_there, kept_secret, write_private

_ENVIRONMENT_FILE = "environment.json"
_KEYS_FILE = "encryption.keys"
_EVERY_ADDRESS = ("0.0.0.0", "::")


class LocalStack:
    """A context manager. Port 0 takes any free port."""

    def __init__(
        self,
        data_dir: Path,
        host: str = "127.0.0.1",
        port: int = 0,
        backup: Path | None = None,
        rotate_key: bool = False,
    ) -> None:
        self.data_dir, self.host, self.port = data_dir.absolute(), host, port
        self._backup, self._rotate_key = backup, rotate_key
        self.children: dict[str, Child] = {}
        self.env: dict[str, str] = {}

    @property
    def url(self) -> str:
        host = "127.0.0.1" if self.host in _EVERY_ADDRESS else self.host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    @property
    def admin_token(self) -> str:
        return (self.data_dir / "admin.token").read_text().strip()

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            self._start(undo)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def revive_the_dead(self) -> Iterator[str]:
        return (name for name, child in self.children.items() if child.revive())

    def child_in(self, role: Role) -> Child:
        options = [f"--host={self.host}", f"--port={self.port}", f"--secrets-dir={self.data_dir}"]
        command = [sys.executable, "-P", "-m", "gpubroker", "server", role.value, *options]
        log = self.data_dir / "logs" / f"{role}.log"
        return Child(
            role.value, command, log, os.environ | self.env, options={"cwd": self.data_dir}
        )

    def _start(self, undo: ExitStack) -> None:
        self._claim_data_dir(undo)
        self.port = _free_port(self.host, self.port)
        self.env = {
            "GPUBROKER_FILE_STORE": f"{self.data_dir / 'files'}",
            "GPUBROKER_ENCRYPTION_KEYS": ",".join(self._encryption_keys()),
            "GPUBROKER_SECRET_KEY": kept_secret(self.data_dir / "secret.key"),
            "GPUBROKER_ALLOWED_HOSTS": ",".join(self._host_names()),
        }
        self.env |= {
            name: value for name, value in os.environ.items() if name in self.env and value
        }
        if "://" not in (
            store := self.env["GPUBROKER_FILE_STORE"]
        ):  # ours run in the data directory
            self.env["GPUBROKER_FILE_STORE"] = f"{Path(store).absolute()}"

        # A socket's path must be short, and the data directory's may not be.
        socket_dir = Path(tempfile.mkdtemp(prefix="gpubroker-", dir="/tmp"))
        undo.callback(shutil.rmtree, socket_dir, ignore_errors=True)
        socket_dir.chmod(0o711)
        for variable, name, kind in (
            ("DATABASE_URL", "postgres", Postgres),
            ("REDIS_URL", "redis", RedisServer),
        ):
            if url := os.environ.get(variable):
                self.env[variable] = url
            else:
                server = kind(self.data_dir, socket_dir)
                self.children[name], self.env[variable] = server.start(), server.url
                undo.callback(self.children[name].stop)
        write_private(self.data_dir / _ENVIRONMENT_FILE, json.dumps(self.env))
        undo.callback((self.data_dir / _ENVIRONMENT_FILE).unlink, missing_ok=True)

        if self._backup:
            restore(self.env, self._backup)
        self.child_in(Role.SETUP).run()
        self._drop_old_keys()
        ours = [self.child_in(role) for role in (Role.WORKER, Role.WEB, Role.BEAT)]
        undo.callback(stop_together, ours)
        for child in ours:
            self.children[child.name] = child
            child.start()
        with httpx.Client(base_url=self.url, trust_env=False) as client:
            wait_until(lambda: _is_healthy(client), ours)

    def _encryption_keys(self) -> list[str]:
        """The newest comes first. Set-up encrypts every secret under that one."""
        file = self.data_dir / _KEYS_FILE
        keys = kept_secret(file).split()
        if self._rotate_key:
            if os.environ.get("GPUBROKER_ENCRYPTION_KEYS"):
                raise Refusal("GPUBROKER_ENCRYPTION_KEYS is set, so put a new key first in that")
            keys.insert(0, secrets.token_urlsafe(48))
        if self._backup and is_there(keys_beside(self._backup)):
            keys += keys_beside(self._backup).read_text().split()
        if len(keys) > 1:
            write_private(file, "\n".join(keys) + "\n", durably=True)
        return keys

    def _drop_old_keys(self) -> None:
        file = self.data_dir / _KEYS_FILE
        newest, *old = file.read_text().split()
        if old and self.env["GPUBROKER_ENCRYPTION_KEYS"].startswith(newest):
            write_private(file, newest + "\n", durably=True)

    def _claim_data_dir(self, undo: ExitStack) -> None:
        try:
            self.data_dir.mkdir(0o700, parents=True, exist_ok=True)
            (self.data_dir / "logs").mkdir(0o700, exist_ok=True)
            lock = undo.enter_context((self.data_dir / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(f"another gpubroker is running on {self.data_dir}") from None
        except OSError as error:
            raise Refusal(f"cannot keep data in {self.data_dir}: {error.strerror}") from None

    def _host_names(self) -> list[str]:
        if self.host in _EVERY_ADDRESS:
            return ["*"]  # whoever opens it to the network cannot be asked for every name it has
        return [
            "localhost",
            "127.0.0.1",
            "[::1]",
            f"[{self.host}]" if ":" in self.host else self.host,
        ]


def environment_of(data_dir: Path) -> dict[str, str]:
    """The variables with which another process can join the stack that runs on this directory."""
    try:
        env: dict[str, str] = json.loads((data_dir / _ENVIRONMENT_FILE).read_text())
    except FileNotFoundError:
        raise Refusal(f"no stack is running on {data_dir}; start one with `gpubroker up`") from None
    return env


def _free_port(host: str, port: int) -> int:
    """The web server would share a port with another stack's without complaint."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise Refusal(f"cannot listen on {host} port {port}: {cause}") from None


def _is_healthy(client: httpx.Client) -> bool:
    try:
        return client.get("/healthz").is_success
    except httpx.TransportError:
        return False
