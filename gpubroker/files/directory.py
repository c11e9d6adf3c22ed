"""Everything that a transfer does to a directory by name. The rest it does through descriptors."""

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

DRAFTS_PREFIX = ".gpubroker-partial-"


class Directory:
    """Files arrive as numbered drafts, and get their names only when all of them are whole."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def open(self, name: str) -> int:
        return os.open(self.root / name, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO must not hang us

    def prepare_drafts(self, set_id: int) -> bool:
        """Whether an earlier transfer of this set left some."""
        were_there = self._drafts(set_id).exists()
        self._drafts(set_id).mkdir(parents=True, exist_ok=True)
        return were_there

    def open_draft(self, set_id: int, number: int) -> int:
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        return os.open(f"{self._drafts(set_id)}/{number}", flags, 0o666)

    def publish(self, set_id: int, drafts: Iterable[tuple[int, str, int, bool]]) -> None:
        """Each is a draft's number, and the file's name, size and whether it is executable."""
        made = set()
        for number, name, size, is_executable in drafts:
            target, is_directory = self.root / name, name.endswith("/")
            if (parent := target if is_directory else target.parent) not in made:
                parent.mkdir(parents=True, exist_ok=True)
                made.add(parent)
            if is_directory:
                continue
            draft = self._drafts(set_id) / f"{number}"
            if not size:
                draft.touch()
            os.truncate(draft, size)
            if is_executable:
                draft.chmod(draft.stat().st_mode | stat.S_IXUSR)
            draft.replace(target)
        shutil.rmtree(self._drafts(set_id))

    def _drafts(self, set_id: int) -> Path:
        return self.root / f"{DRAFTS_PREFIX}{set_id}"
