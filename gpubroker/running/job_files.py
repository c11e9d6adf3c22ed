"""Unpacks a zip archive from standard input, or packs a job's outputs onto standard output."""

import encodings.cp437  # noqa: F401  # zipfile wants it, and the job's account may not reach it
import json
import os
import stat
import sys
import zipfile
from io import BytesIO
from pathlib import Path

from gpubroker.executor.job_directory import JobDirectory
from gpubroker.executor.privileges import Account, become


def unpack() -> None:
    with zipfile.ZipFile(BytesIO(sys.stdin.buffer.read())) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member))
            path.chmod(path.stat().st_mode | member.external_attr >> 16 & stat.S_IXUSR)


def pack(patterns: list[str]) -> None:
    names, remarks = JobDirectory(Path()).matching(patterns, sys.maxsize)
    with zipfile.ZipFile(sys.stdout.buffer, "w", strict_timestamps=False) as archive:
        for name in names:
            try:
                archive.write(name)
            except (OSError, UnicodeError) as error:
                remarks.append(f"{name!a} is left out: {error}")
    print("\n".join(remarks), file=sys.stderr)


account, directory, patterns = json.loads(sys.argv[1])
become(account and Account(*account))
os.umask(0o077)
os.chdir(directory)
unpack() if patterns is None else pack(patterns)
