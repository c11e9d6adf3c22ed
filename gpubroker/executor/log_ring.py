"""A job's output on disk, in pieces of which only the first and the last few are kept."""

import os
from contextlib import suppress

from gpubroker.protocol.log_limits import CHUNK_BYTES, HEAD_BYTES, TAIL_BYTES

_HEAD_PIECES, _TAIL_PIECES = HEAD_BYTES // CHUNK_BYTES, TAIL_BYTES // CHUNK_BYTES + 1


class LogWriter:
    def __init__(self, directory: str) -> None:
        self._directory, self._written = directory, 0

    def write(self, data: bytes) -> None:
        while data:
            piece, used = divmod(self._written, CHUNK_BYTES)
            part, data = data[: CHUNK_BYTES - used], data[CHUNK_BYTES - used :]
            with suppress(OSError):  # a full disk loses output, and must not end the job
                with open(f"{self._directory}/log.{piece}", "ab") as file:
                    file.write(part)
                self._written += len(part)
                if not used:
                    trim(self._directory)


def trim(directory: str) -> None:
    for _, name in _pieces(directory)[_HEAD_PIECES:-_TAIL_PIECES]:
        os.unlink(f"{directory}/{name}")


def read_log(directory: str, offset: int) -> tuple[int, bytes]:
    """The next output at or after the offset, and where it starts."""
    for piece, name in _pieces(directory):
        if piece >= offset // CHUNK_BYTES:
            offset = max(offset, piece * CHUNK_BYTES)
            with suppress(FileNotFoundError), open(f"{directory}/{name}", "rb") as file:
                file.seek(offset % CHUNK_BYTES)
                return offset, file.read()
    return offset, b""


def _pieces(directory: str) -> list[tuple[int, str]]:
    return sorted(
        (int(name[4:]), name) for name in os.listdir(directory) if name.startswith("log.")
    )
