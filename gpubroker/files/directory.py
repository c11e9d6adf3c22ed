"""Everything that a transfer does to a directory by name. The rest it does through descriptors."""

import os
import shutil
import stat
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

from gpubroker.protocol.files import File, stays_inside

DRAFTS_PREFIX = ".gpubroker-partial-"
OPENED_AT_ONCE = 16  # one by one is slow where a helper process must do it

_TO_READ = os.O_RDONLY | os.O_NONBLOCK  # a FIFO must not hang us
_TO_DRAFT = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW

# For each file in turn, a descriptor that lasts until the next is taken, or why there is none.
Opening = Generator[int | OSError]


class Directory:
    """Files arrive as numbered drafts, and get their names only when all of them are whole."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def opening(self, names: Sequence[str]) -> Opening:
        return self._opening(names, _TO_READ)

    def opening_drafts(self, set_id: int, numbers: Sequence[int]) -> Opening:
        return self._opening([f"{DRAFTS_PREFIX}{set_id}/{each}" for each in numbers], _TO_DRAFT)

    def open_all(self, names: Sequence[str], flags: int) -> list[int | OSError]:
        opened: list[int | OSError] = []
        for name in names:
            try:
                opened.append(os.open(f"{self.root}/{name}", flags, 0o666))
            except OSError as error:
                opened.append(error)
        return opened

    def downward_link(self, name: str) -> str:
        """The target of a link such as `last -> step-100`, which cannot lead out. Or nothing."""
        with suppress(OSError):
            target = f"{(self.root / name).readlink()}"
            return target if stays_inside(target) and target.isprintable() else ""
        return ""

    def prepare_drafts(self, set_id: int) -> bool:
        """Whether an earlier transfer of this set left some."""
        were_there = self._drafts(set_id).exists()
        self._drafts(set_id).mkdir(parents=True, exist_ok=True)
        return were_there

    def publish(self, set_id: int, files: Iterable[tuple[int, File]]) -> None:
        """Each comes with the number of its draft. Links go last, so that no file follows one."""
        made, directory = set(), self._drafts(set_id)
        for number, file in sorted(files, key=lambda each: bool(each[1].link)):
            target, is_directory = self.root / file.path, file.path.endswith("/")
            if (parent := target if is_directory else target.parent) not in made:
                parent.mkdir(parents=True, exist_ok=True)
                made.add(parent)
            if not is_directory:
                _finish(draft := directory / f"{number}", file)
                draft.replace(target)
        shutil.rmtree(directory)

    def _opening(self, names: Sequence[str], flags: int) -> Opening:
        for some in batched(names, OPENED_AT_ONCE, strict=False):
            opened = self.open_all(some, flags)
            try:
                yield from opened
            finally:
                close_all(opened)

    def _drafts(self, set_id: int) -> Path:
        return self.root / f"{DRAFTS_PREFIX}{set_id}"


def close_all(opened: Iterable[int | OSError]) -> None:
    for each in opened:
        if isinstance(each, int):
            os.close(each)


def _finish(draft: Path, file: File) -> None:
    if file.link:
        draft.unlink(missing_ok=True)
        draft.symlink_to(file.link)
        return
    if not file.size:
        draft.touch()
    os.truncate(draft, file.size)
    if file.executable:
        draft.chmod(draft.stat().st_mode | stat.S_IXUSR)
    if file.modified_ns:
        os.utime(draft, ns=(file.modified_ns, file.modified_ns))
