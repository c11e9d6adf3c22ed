"""Tells the files that a job has finished writing from those that may be cut short."""

import json
import re
from contextlib import suppress
from math import inf
from typing import NamedTuple

from gpubroker.files.source import Source

_LOG_NAME = re.compile(r"tfevents|(^|/)log[^/]*\.txt$|\.(log|out|err|csv|jsonl|wandb)$")
# PyTorch, Lightning, NumPy and Keras all save zip archives.
_ZIP_SUFFIXES = (".pt", ".pth", ".tar", ".bin", ".ckpt", ".npz", ".keras", ".zip")
_NEVER_EMPTY = (".pt", ".pth", ".npz", ".keras", ".safetensors")
_ONE_SAVE_TAKES_NS = 600 * 10**9  # a damaged file that is older than this is left from another
_ZIP_START, _ZIP_END, _ZIP_END_WITHIN = b"PK\3\4", b"PK\5\6", 22 + 65_535
_MOST_HEADER_BYTES = 8 << 20


class UnfinishedWrites(NamedTuple):
    """What a job is in the middle of writing, or was when it was killed."""

    since: float = inf  # whatever changed from this time on
    inodes: list[int] = []
    finished_after: float = (
        inf  # any change after this time shows that it finished with those inodes
    )


def is_log(name: str) -> bool:
    """A log is always open and growing, and any start of it is as good as the whole."""
    return bool(_LOG_NAME.search(name))


def cut_short(source: Source, unfinished: UnfinishedWrites) -> list[str]:
    names = (file.path for file in source.files if not (file.link or is_log(file.path)))
    versions = {name: source.versions[name] for name in names}
    has_finished = any(v.modified_ns >= unfinished.finished_after * 1e9 for v in versions.values())
    began_ns = max((v.modified_ns for v in versions.values()), default=0) - _ONE_SAVE_TAKES_NS
    return [
        name
        for name, (inode, size, modified_ns) in versions.items()
        if modified_ns >= unfinished.since * 1e9
        or (inode in unfinished.inodes and not has_finished)
        or (modified_ns >= began_ns and _lacks_its_end(source, name, size))
    ]


def _lacks_its_end(source: Source, name: str, size: int) -> bool:
    """This also sees a save that the job itself gave up, or that ran on another machine."""
    if not size:
        return name.endswith(_NEVER_EMPTY)
    if name.endswith(_ZIP_SUFFIXES) and source.read(name, 0, 4) == _ZIP_START:
        return _ZIP_END not in source.read(name, max(size - _ZIP_END_WITHIN, 0), _ZIP_END_WITHIN)
    if name.endswith(".safetensors") and (start := source.read(name, 0, 9))[8:] == b"{":
        data_at = 8 + int.from_bytes(start[:8], "little")
        if size < data_at or data_at > _MOST_HEADER_BYTES:
            return size < data_at
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            tensors = json.loads(source.read(name, 8, data_at - 8))
            ends = (tensors[key]["data_offsets"][1] for key in tensors if key != "__metadata__")
            return bool(size < data_at + max(ends))
    return False
