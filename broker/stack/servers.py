"""A private PostgreSQL and Redis. They listen only on sockets in directories closed to others."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psycopg
from redis import Redis, RedisError

from broker.stack.processes import Child, wait_until
from broker.stack.programs import programs_dir
from gpubroker.errors import Refusal
from gpubroker.private_files import is_there, kept_secret, write_private

_DATABASE_ACCOUNT = "gpubroker-db"
_SETTINGS = [
    "listen_addresses=",
    "timezone=UTC",
    "shared_buffers=256MB",
    "random_page_cost=1.1",  # the default assumes a spinning disk
    "jit=off",  # compiling takes longer than any of our queries
]


class Postgres:
    def __init__(self, data_dir: Path, socket_dir: Path, *settings: str) -> None:
        self._home, self._log = data_dir / "postgres", data_dir / "logs" / "postgres.log"
        self._socket_dir, self._settings = socket_dir / "postgres", settings
        self._password = kept_secret(data_dir / "postgres.password")
        self.url = self._url("gpubroker")

    def start(self) -> Child:
        account = _database_account() if os.geteuid() == 0 else None
        self._socket_dir.mkdir(0o700, exist_ok=True)
        _give(account, self._socket_dir)
        if not is_there(self._home):
            self._initialise(account)
        server = self._child(
            account,
            self._home,
            "postgres",
            f"-k{self._socket_dir}",
            *(f"-c{setting}" for setting in (*_SETTINGS, *self._settings)),
        )
        return _started(server, self._create_database)

    def _initialise(self, account: pwd.struct_passwd | None) -> None:
        """Into a draft, so that an interrupted first start leaves nothing half made."""
        draft, password_file = self._home.with_suffix(".draft"), self._socket_dir / "password"
        shutil.rmtree(draft, ignore_errors=True)
        write_private(password_file, self._password)
        draft.mkdir(0o700)
        _give(account, draft, password_file)
        options = ["--username=gpubroker", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        self._child(account, draft, "initdb", *options, f"--pwfile={password_file}").run()
        password_file.unlink()
        draft.rename(self._home)

    def _child(
        self, account: pwd.struct_passwd | None, home: Path, program: str, *arguments: str
    ) -> Child:
        options: dict[str, Any] = {"cwd": home}
        if account:
            # The account may be barred from a parent, such as root's home, but it starts inside.
            home = Path("/proc/self/cwd") if sys.platform == "linux" else home
            options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        command = [f"{programs_dir() / program}", f"-D{home}", *arguments]
        env = {"PATH": os.defpath, "LC_ALL": "C"}
        return Child(program, command, self._log, env, signal.SIGINT, options)

    def _create_database(self) -> bool:
        try:
            with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
                if not connection.execute(
                    "SELECT FROM pg_database WHERE datname = 'gpubroker'"
                ).rowcount:
                    connection.execute("CREATE DATABASE gpubroker")
        except psycopg.OperationalError:
            return False
        return True

    def _url(self, database: str) -> str:
        return (
            f"postgresql://gpubroker:{self._password}@/{database}?host={self._socket_dir}&port=5432"
        )


class RedisServer:
    def __init__(self, data_dir: Path, socket_dir: Path) -> None:
        self._log, self._socket = data_dir / "logs" / "redis.log", socket_dir / "redis" / "socket"
        self.url = f"unix://{self._socket}"

    def start(self) -> Child:
        self._socket.parent.mkdir(0o700, exist_ok=True)
        options = ["--port", "0", "--unixsocket", f"{self._socket}", "--unixsocketperm", "600"]
        command = [f"{programs_dir() / 'redis-server'}", *options, "--save", ""]
        server = Child(
            "redis", command, self._log, {"LC_ALL": "C"}, options={"cwd": self._socket.parent}
        )
        return _started(server, self._answers)

    def _answers(self) -> bool:
        try:
            with Redis.from_url(self.url) as client:
                return bool(client.ping())
        except RedisError:
            return False


def _started(server: Child, is_ready: Callable[[], bool]) -> Child:
    server.start()
    try:
        wait_until(is_ready, [server])
    except BaseException:
        server.stop()
        raise
    return server


def _give(account: pwd.struct_passwd | None, *paths: Path) -> None:
    if account:
        for path in paths:
            os.chown(path, account.pw_uid, account.pw_gid)


def _database_account() -> pwd.struct_passwd:
    """PostgreSQL will not run as root, and a shared account would let others read its files."""
    try:
        return pwd.getpwnam(_DATABASE_ACCOUNT)
    except KeyError:
        if useradd := shutil.which("useradd", path=f"/usr/sbin:/sbin:{os.defpath}"):
            options = ["--system", "--no-create-home", "--shell", "/usr/sbin/nologin"]
            subprocess.run([useradd, *options, _DATABASE_ACCOUNT], check=False)
    try:
        return pwd.getpwnam(_DATABASE_ACCOUNT)
    except KeyError:
        raise Refusal(
            f"PostgreSQL will not run as root; create the account {_DATABASE_ACCOUNT}, "
            "or run this as an ordinary user"
        ) from None
