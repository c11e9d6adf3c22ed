"""Code goes to a job, and results come back, as zip archives of plain files."""

import stat
import zipfile
import zlib
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path, PurePosixPath

from gpubroker.errors import InvalidInput, quoted

MOST_BYTES = 64 << 20
MOST_UNPACKED_BYTES = 512 << 20
MOST_FILES = 20_000

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


def pack(root: Path, files: Iterable[Path]) -> bytes:
    buffer, unpacked = BytesIO(), 0
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for number, file in enumerate(files, 1):
            name = file.relative_to(root).as_posix()
            if not is_storable(name):
                raise InvalidInput(f"the name {name!a} is not UTF-8; rename or exclude the file")
            unpacked += file.stat().st_size
            _check_size(number, unpacked, buffer.tell(), f" on reaching {quoted(name)}")
            archive.write(file, name)
            _check_size(number, unpacked, buffer.tell(), f" on reaching {quoted(name)}")
    return buffer.getvalue()


def names_in(data: bytes) -> list[str]:
    """Checks that the archive is whole, within the limits, and stays inside its directory."""
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            members = archive.infolist()
            _check_size(len(members), sum(member.file_size for member in members), len(data))
            for member in members:
                _check_member(member)
            if damaged := archive.testzip():
                raise InvalidInput(f"{quoted(damaged)} is damaged")
    except InvalidInput:
        raise
    except _DAMAGE as error:
        raise InvalidInput(f"not a whole zip archive: {error}") from None
    return [member.filename for member in members if not member.is_dir()]


def unpack(data: bytes, root: Path) -> list[str]:
    names = names_in(data)
    with zipfile.ZipFile(BytesIO(data)) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, root))
            if member.external_attr >> 16 & stat.S_IXUSR:
                path.chmod(path.stat().st_mode | stat.S_IXUSR)
    return names


def is_storable(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def stays_inside(relative_path: str) -> bool:
    path = PurePosixPath(relative_path)
    return bool(relative_path) and not path.is_absolute() and ".." not in path.parts


def _check_member(member: zipfile.ZipInfo) -> None:
    if not stays_inside(member.filename):
        raise InvalidInput(f"{quoted(member.filename)} would land outside the directory")
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise InvalidInput(f"{quoted(member.filename)} is a link or device, not a plain file")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # Python expands the other methods without a bound on memory.
        raise InvalidInput(
            f"{quoted(member.filename)} is compressed by something other than deflate"
        )


def _check_size(files: int, unpacked: int, packed: int, when: str = "") -> None:
    for amount, most, limit in (
        (files, MOST_FILES, f"{MOST_FILES:,} files"),
        (unpacked, MOST_UNPACKED_BYTES, f"{MOST_UNPACKED_BYTES >> 20} MiB unpacked"),
        (packed, MOST_BYTES, f"{MOST_BYTES >> 20} MiB packed"),
    ):
        if amount > most:
            raise InvalidInput(f"the files pass the limit of {limit}{when}; use a shared workdir")
