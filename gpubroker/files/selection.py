"""Which of a directory's files go with a job."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from gpubroker.errors import InvalidInput
from gpubroker.files import gitignore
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
        above = gitignore.rules_above(self.root) if self._heeds_git else []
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

    def _walk(self, directory: Path, rules: list[gitignore.Rule]) -> Iterator[str]:
        if self._heeds_git:
            rules = [*rules, *gitignore.rules_in(directory)]
        prefix = "".join(f"{part}/" for part in directory.relative_to(self.root).parts)
        for path in sorted(directory.iterdir()):
            name, is_directory = prefix + path.name, path.is_dir()
            if any(fnmatch(name, each) or fnmatch(path.name, each) for each in self._exclude):
                continue
            path.lstat()  # what cannot be looked at must not pass for something to leave out
            if is_directory and any((path / n).exists() for n in ("pyvenv.cfg", "conda-meta")):
                continue  # an environment works only where it was made
            if gitignore.is_ignored(path, is_directory and not path.is_symlink(), rules):
                self.ignored.append(name + "/" * is_directory)
            elif path.is_symlink() and not (
                path.is_file() and path.resolve().is_relative_to(self.root)
            ):
                raise InvalidInput(
                    f"{self.path / name} links to {path.readlink()}, "
                    "which is not a file of the upload; exclude it"
                )
            elif is_directory:
                yield from self._walk(path, rules)
            elif path.is_file():
                yield name
