"""The database as one file, in `pg_dump`'s custom format."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from broker.stack.programs import programs_dir
from gpubroker.errors import Refusal

_MAGIC = b"PGDMP"


def back_up(database_url: str, file: Path) -> None:
    """An earlier backup of that name is replaced only by a whole one."""
    with suppress(FileNotFoundError), file.open("rb") as old:
        if old.read(len(_MAGIC)) not in (_MAGIC, b""):
            raise Refusal(f"{file} exists and is not a backup; choose another name")
    with NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False) as draft:
        try:
            _run("pg_dump", database_url, "--format=custom", f"--file={draft.name}")
            Path(draft.name).replace(file)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def restore(database_url: str, file: Path) -> None:
    with psycopg.connect(database_url) as database:
        if database.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").rowcount:
            raise Refusal("this broker has data already; restore into a new --data-dir")
    options = ["--single-transaction", "--no-owner", "--no-privileges"]
    _run("pg_restore", database_url, *options, f"{file.absolute()}")


def _run(program: str, database_url: str, *arguments: str) -> None:
    address = {name: f"{value}" for name, value in conninfo_to_dict(database_url).items()}
    # Other users can read a command line.
    env = os.environ | ({"PGPASSWORD": address.pop("password")} if "password" in address else {})
    command = [f"{programs_dir() / program}", f"--dbname={make_conninfo(**address)}", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise Refusal(done.stderr.strip())
