"""Which of a directory's files go with a job."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from gpubroker import archives
from gpubroker.errors import InvalidInput

_NEVER_SENT = (
    ".git",
    ".hg",
    ".svn",
    "__pycache__",
    "node_modules",
    ".ipynb_checkpoints",
    ".DS_Store",
)


def packed(path: Path, exclude: Sequence[str] = ()) -> bytes:
    """A directory's contents, or one file."""
    path.stat()
    if path.is_file():
        return archives.pack(path.parent, [path])
    return archives.pack(path, _files(path, path, [*_NEVER_SENT, *exclude]))


def _files(root: Path, directory: Path, exclude: Sequence[str]) -> Iterator[Path]:
    for path in sorted(directory.iterdir()):
        relative = path.relative_to(root).as_posix()
        if any(
            fnmatch(name, each.removeprefix("./").rstrip("/"))
            for each in exclude
            for name in (relative, path.name)
        ):
            continue
        if (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists():
            continue  # an environment works only where it was made
        if path.is_symlink() and not (
            path.is_file() and path.resolve().is_relative_to(root.resolve())
        ):
            raise InvalidInput(
                f"{path} links to {path.readlink()}, which is not a file of the upload; exclude it"
            )
        if path.is_dir():
            yield from _files(root, path, exclude)
        elif path.is_file():
            yield path
