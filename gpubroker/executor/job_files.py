"""Unpacks a job's upload and packs its outputs, in a process that has only the job's rights.

A job can turn any of its files into a link, so root must never open one.
"""

import encodings.cp437  # noqa: F401  # zipfile wants it, and the job's account may not reach it
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from gpubroker import archives
from gpubroker.errors import InvalidInput
from gpubroker.executor.privileges import Account, become

_LONGEST_S = 300


def unpack(account: Account | None, directory: Path, data: bytes) -> None:
    _as_account(account, directory, None, data)


def pack(account: Account | None, directory: Path, patterns: list[str]) -> tuple[bytes, str]:
    """The archive, and remarks on what is not in it."""
    return _as_account(account, directory, patterns, b"")


def _as_account(
    account: Account | None, directory: Path, patterns: list[str] | None, data: bytes
) -> tuple[bytes, str]:
    task = json.dumps([account, f"{directory}", patterns])
    command = [sys.executable, "-P", "-m", __name__, task]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=_LONGEST_S)
    except subprocess.TimeoutExpired:
        raise InvalidInput(f"the files took over {_LONGEST_S} s to go through") from None
    remarks = done.stderr.decode(errors="replace").strip()
    if done.returncode:
        raise InvalidInput(remarks.rpartition("\n")[2])
    return done.stdout, remarks


def _matching(patterns: list[str]) -> Iterator[Path]:
    for pattern in patterns:
        # A real name such as run[1].txt is not a pattern. `**` follows no link.
        paths = [Path(pattern)] if os.path.lexists(pattern) else sorted(Path().glob(pattern))
        if not paths:
            print(f"no file matches the output {pattern!r}", file=sys.stderr)
        for path in paths:
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                if archives.is_storable(f"{file}"):
                    yield file
                else:
                    print(f"{f'{file}'!a} is left out: its name is not UTF-8", file=sys.stderr)


def main() -> None:
    account, directory, patterns = json.loads(sys.argv[1])
    become(account and Account(*account))
    os.umask(0o077)
    try:
        os.chdir(directory)
        if patterns is None:
            archives.unpack(sys.stdin.buffer.read(), Path())
        else:
            files = dict.fromkeys(path for path in _matching(patterns) if path.is_file())
            sys.stdout.buffer.write(archives.pack(Path(), files))
    except (OSError, ValueError) as error:
        sys.exit(f"{error}")


if __name__ == "__main__":
    main()
