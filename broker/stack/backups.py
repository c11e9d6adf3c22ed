"""A backup is one file: the database in `pg_dump`'s custom format, and then the file store.

The store's objects follow as a zip archive, which is read from its end. So `pg_restore` and
`unzip` can each read their part.
"""

import os
import subprocess
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import psycopg
from django.conf import settings
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from broker.stack.programs import programs_dir
from gpubroker.cli.output import counted, remark
from gpubroker.errors import InvalidInput, Refusal
from gpubroker.private_files import write_private
from gpubroker.protocol.files import BLOCK_BYTES
from jobs.files.store import BACKUP_LOCK, Store, piece_key, store_at

_MAGIC = b"PGDMP"
_PIECES = """SELECT project_id, digest, suffix, EXISTS (
                 SELECT FROM jobs_part JOIN jobs_fileset s ON s.id = file_set_id
                 WHERE piece_id = p.id AND stored_at IS NOT NULL)
             FROM jobs_piece p ORDER BY id"""


def back_up(env: Mapping[str, str], file: Path) -> Path:
    """An earlier backup of that name is replaced only by a whole one. Returns the keys' file."""
    with suppress(FileNotFoundError), file.open("rb") as old:
        if old.read(len(_MAGIC)) not in (_MAGIC, b""):
            raise Refusal(f"{file} exists and is not a backup; choose another name")
    with NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False) as draft:
        try:
            _write(env, Path(draft.name))
            os.fsync(draft)
            keys = env.get("GPUBROKER_ENCRYPTION_KEYS", "").replace(",", "\n")
            write_private(keys_beside(file), keys + "\n", durably=True)
            Path(draft.name).replace(file)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    return keys_beside(file)


def keys_beside(backup: Path) -> Path:
    return backup.with_name(f"{backup.name}.keys")


def restore(env: Mapping[str, str], file: Path) -> None:
    """The files go first, so that a restore that fails can be tried again."""
    with psycopg.connect(env["DATABASE_URL"], autocommit=True) as database:
        if database.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").rowcount:
            raise Refusal("this broker has data already; restore into a new --data-dir")
        store = _store(env)
        store.mark()
        if zipfile.is_zipfile(file):
            _restore_objects(file, store)
        options = ["--single-transaction", "--no-owner", "--no-privileges"]
        _run("pg_restore", env["DATABASE_URL"], *options, f"{file.absolute()}")
        needed = [key for key, is_needed in _pieces(database).items() if is_needed]
        if lacking := store.sizes(needed).count(None):
            remark(f"{file} lacks {counted(lacking, 'piece')} of stored files. Was it cut short?")
        has_secrets = _rows(database, "jobs_secret", "SELECT FROM jobs_secret LIMIT 1")
        if has_secrets and not keys_beside(file).exists():
            remark(f"There is no {keys_beside(file)}, without which people's secrets stay shut.")


def _write(env: Mapping[str, str], file: Path) -> None:
    with psycopg.connect(env["DATABASE_URL"], autocommit=True) as database:
        database.execute("SELECT pg_advisory_lock(%s)", [BACKUP_LOCK])
        database.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        [(snapshot,)] = database.execute("SELECT pg_export_snapshot()")
        options = ["--format=custom", f"--snapshot={snapshot}", f"--file={file}"]
        _run("pg_dump", env["DATABASE_URL"], *options)
        pieces = _pieces(database)
        database.execute("COMMIT")
        lacking = 0
        with zipfile.ZipFile(file, "a") as archive:
            store = _store(env) if pieces else Store()
            for key, is_needed in pieces.items():
                if store.size(key) is None:
                    lacking += is_needed
                    continue
                with archive.open(key, "w") as member:
                    member.writelines(store.read(key))
        if lacking:
            remark(
                f"The file store has lost {counted(lacking, 'piece')}, so the backup lacks them."
            )


def _restore_objects(file: Path, store: Store) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            for key in archive.namelist():
                with archive.open(key) as member:
                    store.write(key, Path(key).stem, iter(partial(member.read, BLOCK_BYTES), b""))
    except (zipfile.BadZipFile, InvalidInput) as error:
        raise Refusal(f"{file} is damaged: {error}") from None


def _pieces(database: psycopg.Connection) -> dict[str, bool]:
    """By key, whether a set that has all arrived needs it."""
    return {piece_key(*row[:3]): row[3] for row in _rows(database, "jobs_piece", _PIECES)}


def _rows(database: psycopg.Connection, table: str, query: str) -> list[Any]:
    """None, in a database of a release that had no such table."""
    [(exists,)] = database.execute("SELECT to_regclass(%s)", [table])
    return database.execute(query).fetchall() if exists else []


def _store(env: Mapping[str, str]) -> Store:
    if not settings.configured:  # Django's storages look for defaults there
        settings.configure()
    return store_at(env["GPUBROKER_FILE_STORE"])


def _run(program: str, database_url: str, *arguments: str) -> None:
    address = {name: f"{value}" for name, value in conninfo_to_dict(database_url).items()}
    # Other users can read a command line.
    env = os.environ | ({"PGPASSWORD": address.pop("password")} if "password" in address else {})
    command = [f"{programs_dir() / program}", f"--dbname={make_conninfo(**address)}", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise Refusal(done.stderr.strip())
