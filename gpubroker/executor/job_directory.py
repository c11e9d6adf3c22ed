"""A job's directory, reached with only the job's rights.

A job can turn any of its files into a link, so root must never open one by name. A helper process
under the job's account does that, and passes the open descriptors back.
"""

import errno
import json
import os
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import astuple

from gpubroker.errors import Refusal
from gpubroker.executor.privileges import Account, become
from gpubroker.files.directory import DRAFTS_PREFIX, OPENED_AT_ONCE, Directory, close_all
from gpubroker.private_files import is_there
from gpubroker.protocol.files import File, directories_above

SET_ASIDE = ".set-aside"

_LONGEST_CALL_S = 300
_LOADED_ON_FIRST_USE = ("array", "glob")  # by socket and pathlib


class JobDirectory(Directory):
    def matching(self, patterns: list[str], most: int) -> tuple[list[str], list[str]]:
        """The names of the files that the patterns cover, and remarks on what is not among them."""
        remarks: list[str] = []
        is_there(self.root)  # a lost mount must not pass for an empty directory
        found, names = self._distinct(patterns, remarks), list[str]()
        while more := list(islice(found, most - len(names))):
            # One pattern may have kept a link, and another have followed it.
            followed = directories_above(names := names + more)
            names = [name for name in names if name not in followed]
        return names, remarks

    def set_aside(self, names: list[str]) -> None:
        for name in names:
            (self.root / name).replace(self.root / f"{name}{SET_ASIDE}")

    def publish(self, set_id: int, files: Iterable[tuple[int, File]]) -> None:
        """A checkpoint's link may take the place of an input's directory."""
        files = list(files)
        links = (file.path for _, file in files if file.link)
        self.set_aside([n for n in links if (self.root / n).is_dir(follow_symlinks=False)])
        super().publish(set_id, files)

    def _distinct(self, patterns: list[str], remarks: list[str]) -> Iterator[str]:
        seen = set()
        for pattern in patterns:
            try:
                # A real name such as run[1].txt is not a pattern. `**` follows no link.
                is_name = os.path.lexists(self.root / pattern)
                paths = [self.root / pattern] if is_name else sorted(self.root.glob(pattern))
            except (ValueError, OSError, RecursionError) as error:
                remarks.append(f"could not look for {pattern!r}: {error}")
                continue
            if not paths:
                remarks.append(f"no file matches {pattern!r}")
            for path in paths:
                for name in self._files_under(f"{path.relative_to(self.root)}", remarks):
                    if name not in seen:
                        seen.add(name)
                        yield name

    def _files_under(self, top: str, remarks: list[str]) -> Iterator[str]:
        """What cannot be looked at is given too, so that failing to open it will say why."""
        waiting = [top]
        while waiting:
            path = self.root / (name := waiting.pop())
            try:
                is_link, mode = name != top and path.is_symlink(), path.stat().st_mode
                is_directory = stat.S_ISDIR(mode)
                if stat.S_ISREG(mode) or (is_link and is_directory and self.downward_link(name)):
                    yield name
                elif is_directory and not is_link:
                    inside = sorted(os.listdir(path), reverse=True)  # noqa: PTH208
                    prefix = "" if name == "." else f"{name}/"
                    waiting += [prefix + n for n in inside if not n.startswith(DRAFTS_PREFIX)]
                else:
                    remarks.append(f"{name!r} is left out: it is not a plain file")
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    remarks.append(f"{name!r} is left out: it leads nowhere")
                else:
                    yield name


class _ThroughHelper(JobDirectory):
    def __init__(self, root: Path, channel: socket.socket) -> None:
        super().__init__(root)
        self._channel, self._lock = channel, threading.Lock()

    def matching(self, patterns: list[str], most: int) -> tuple[list[str], list[str]]:
        (names, remarks), _ = self._call("matching", patterns, most)
        return names, remarks

    def open_all(self, names: Sequence[str], flags: int) -> list[int | OSError]:
        failures, descriptors = self._call("open_all", names, flags)
        if len(descriptors) != failures.count(None):
            close_all(descriptors)
            raise Refusal("the executor has too many open files")
        return [OSError(*each) if each else descriptors.pop(0) for each in failures]

    def prepare_drafts(self, set_id: int) -> bool:
        return bool(self._call("prepare_drafts", set_id)[0])

    def set_aside(self, names: list[str]) -> None:
        self._call("set_aside", names)

    def downward_link(self, name: str) -> str:
        return f"{self._call('downward_link', name)[0]}"

    def publish(self, set_id: int, files: Iterable[tuple[int, File]]) -> None:
        self._call("publish", set_id, [(number, astuple(file)) for number, file in files])

    def _call(self, *call: object) -> tuple[Any, list[int]]:
        with self._lock:
            try:
                _send(self._channel, call)
                (result, failure), descriptors = _receive(self._channel)
            except OSError, EOFError:
                self._channel.close()
                raise Refusal("the process that opens the job's files stopped answering") from None
        if failure:
            raise OSError(*failure)
        return result, descriptors


@contextmanager
def reached_as(account: Account | None, root: Path, umask: int) -> Iterator[JobDirectory]:
    if account is None:
        yield JobDirectory(root)
        return
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, json.dumps([account, f"{root}"])]
            helper = subprocess.Popen(
                command, stdin=theirs.fileno(), umask=umask, start_new_session=True
            )
        try:
            ours.settimeout(_LONGEST_CALL_S)
            yield _ThroughHelper(root, ours)
        finally:
            helper.kill()
            helper.wait()


def _send(channel: socket.socket, message: object, descriptors: Iterable[int] = ()) -> None:
    data = json.dumps(message).encode() + b"\n"
    if rest := data[socket.send_fds(channel, [data], descriptors) :]:
        channel.sendall(rest)


def _receive(channel: socket.socket) -> tuple[Any, list[int]]:
    data, descriptors = bytearray(), []
    while not data.endswith(b"\n"):
        more, passed, *_ = socket.recv_fds(channel, 1 << 16, OPENED_AT_ONCE)
        if not more:
            raise EOFError
        data += more
        descriptors += passed
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return json.loads(data), descriptors


def _parts_of(error: OSError) -> list[object]:
    return [error.errno, error.strerror, error.filename]


def main() -> None:
    account, root = json.loads(sys.argv[1])
    channel, directory = socket.socket(fileno=0), JobDirectory(Path(root))
    for name in _LOADED_ON_FIRST_USE:  # the job's account may not be able to read Python's files
        import_module(name)
    become(Account(*account))
    while True:
        try:
            (method, *arguments), _ = _receive(channel)
        except EOFError:
            return
        if method == "publish":
            arguments[1] = [(number, File(*fields)) for number, fields in arguments[1]]
        try:
            result = getattr(directory, method)(*arguments)
        except OSError as error:
            _send(channel, [None, _parts_of(error)])
            continue
        descriptors = []
        if method == "open_all":
            descriptors = [each for each in result if isinstance(each, int)]
            result = [None if isinstance(each, int) else _parts_of(each) for each in result]
        _send(channel, [result, None], descriptors)
        close_all(descriptors)


if __name__ == "__main__":
    main()
