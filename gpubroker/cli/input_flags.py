"""`submit`'s `--upload` and `--input`: what they name, and the fields that they become."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubroker.cli import files
from gpubroker.errors import InvalidInput, quoted
lazy from gpubroker.client import Client
lazy from gpubroker.files.selection import Selection

_Source = Path | dict[str, Any]  # files to send, or the field that names stored ones


@dataclass
class InputFlags:
    """They are checked at once, and sent only by `fields`."""

    uploads: Sequence[Path]
    inputs: Sequence[str]
    exclude: Sequence[str]
    include_ignored: bool

    def __post_init__(self) -> None:
        for path in self.uploads:
            path.stat()
        self._sources: list[tuple[str, _Source]] = [(".", path) for path in self.uploads]
        self._sources += map(_read_input, self.inputs)
        if len(self._sources) > 1:
            self._refuse_overlaps()

    def fields(self, client: Client, project: str | None) -> dict[str, Any]:
        inputs = [
            {"path": path, "upload": files.upload(client, source, *self._rules, project)}
            if isinstance(source, Path)
            else {"path": path} | source
            for path, source in self._sources
        ]
        first = {"upload": inputs.pop(0)["upload"]} if self.uploads else {}
        return first | ({"inputs": inputs} if inputs else {})

    @property
    def _rules(self) -> tuple[Sequence[str], bool]:
        return self.exclude, self.include_ignored

    def _refuse_overlaps(self) -> None:
        """One would replace the other in the job's directory."""
        origins: dict[Path, Path] = {}
        for path, source in self._sources:
            if not isinstance(source, Path):
                continue
            chosen = Selection(source, self.exclude, include_ignored=self.include_ignored)
            for name in chosen.names:
                first = origins.setdefault(Path(path, name), origin := chosen.root / name)
                if first is not origin and not first.samefile(origin):
                    raise InvalidInput(
                        f"{first} and {origin} would both be {Path(path, name)} in the job's "
                        "directory; --input NAME=PATH gives each a directory of its own"
                    )


def _read_input(flag: str) -> tuple[str, _Source]:
    path, equals, source = flag.partition("=")
    if not equals:  # a directory keeps its own name
        path, source = Path(flag).resolve().name if Path(flag).is_dir() else ".", flag
    kind, _, key = source.partition(":")
    if kind == "job" and key.isdecimal() and len(key) < 19:
        return path, {"job": int(key)}
    if kind == "upload" and key:
        return path, {"upload": key}
    if source and (here := Path(source).expanduser()).exists():
        return path, here
    message = f"{quoted(source)} is not a file or directory here, `job:ID` or `upload:ID`"
    raise InvalidInput(message, "--input")
