"""Which of a directory's files go with a job."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from gpubroker.errors import InvalidInput
from gpubroker.files.directory import DRAFTS_PREFIX
from gpubroker.protocol.files import MOST_FILES

_NEVER_SENT = (
    ".git",
    ".hg",
    ".svn",
    "__pycache__",
    "node_modules",
    ".ipynb_checkpoints",
    ".DS_Store",
    f"{DRAFTS_PREFIX}*",
)
_MOST_NAMED = 10


class _IgnoreFile(NamedTuple):
    directory: Path
    patterns: GitIgnoreSpec


class Selection:
    """A directory's contents, or one file. `names` and `ignored` are relative to `root`."""

    def __init__(
        self, path: Path, exclude: Sequence[str] = (), *, include_ignored: bool = False
    ) -> None:
        path.stat()
        self.path, self.ignored = path, list[str]()
        if path.is_file():
            self.root, self.names = path.parent, [path.name]
            return
        self.root, self._heeds_git = path.resolve(), not include_ignored
        self._exclude = [each.removeprefix("./").rstrip("/") for each in (*_NEVER_SENT, *exclude)]
        above = _ignore_files_above(self.root) if self._heeds_git else []
        self.names = list(islice(self._walk(self.root, above), MOST_FILES + 1))
        if len(self.names) > MOST_FILES:
            raise InvalidInput(
                f"{path} holds more than {MOST_FILES:,} files; exclude some, or pack them with tar"
            )

    def ignored_in_words(self) -> str:
        shown, more = self.ignored[:_MOST_NAMED], len(self.ignored) - _MOST_NAMED
        return (
            f"Left out of {self.path}, because .gitignore lists them: {', '.join(shown)}"
            + f" and {more:,} more" * (more > 0)
            + ". --include-ignored sends them too."
        )

    def _walk(self, directory: Path, ignore_files: list[_IgnoreFile]) -> Iterator[str]:
        if self._heeds_git:
            ignore_files = [*ignore_files, *_ignore_file_in(directory)]
        prefix = "".join(f"{part}/" for part in directory.relative_to(self.root).parts)
        for path in sorted(directory.iterdir()):
            name, is_directory = prefix + path.name, path.is_dir()
            if any(fnmatch(name, each) or fnmatch(path.name, each) for each in self._exclude):
                continue
            if is_directory and any((path / n).exists() for n in ("pyvenv.cfg", "conda-meta")):
                continue  # an environment works only where it was made
            if _is_ignored(path, is_directory and not path.is_symlink(), ignore_files):
                self.ignored.append(name + "/" * is_directory)
            elif path.is_symlink() and not (
                path.is_file() and path.resolve().is_relative_to(self.root)
            ):
                raise InvalidInput(
                    f"{self.path / name} links to {path.readlink()}, "
                    "which is not a file of the upload; exclude it"
                )
            elif is_directory:
                yield from self._walk(path, ignore_files)
            elif path.is_file():
                yield name


def _ignore_files_above(root: Path) -> list[_IgnoreFile]:
    """Those of its repository. None, if the directory was named in spite of them."""
    chain = [root, *root.parents]
    top = next((i for i, each in enumerate(chain) if (each / ".git").exists()), 0)
    found: list[_IgnoreFile] = []
    for level in range(top, 0, -1):
        found += _ignore_file_in(chain[level])
        if _is_ignored(chain[level - 1], True, found):
            return []
    return found


def _ignore_file_in(directory: Path) -> list[_IgnoreFile]:
    if not (file := directory / ".gitignore").is_file():
        return []
    data, patterns = file.read_bytes(), GitIgnoreSpec([])
    for line in data.decode(json.detect_encoding(data), "replace").splitlines():
        with suppress(ValueError):  # git too passes over a line that is no pattern
            patterns += GitIgnoreSpec.from_lines([line])
    return [_IgnoreFile(directory, patterns)]


def _is_ignored(path: Path, is_directory: bool, ignore_files: list[_IgnoreFile]) -> bool:
    """The nearest file that speaks of the path decides."""
    for directory, patterns in reversed(ignore_files):
        name = path.relative_to(directory).as_posix() + "/" * is_directory
        if (verdict := patterns.check_file(name).include) is not None:
            return verdict
    return False
