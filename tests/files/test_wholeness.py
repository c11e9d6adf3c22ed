import json
import os

import numpy as np
import pytest

from gpubroker.executor.wholeness import UnfinishedWrites, cut_short
from gpubroker.files.directory import Directory
from gpubroker.files.source import Source
from tests.support.files import write_tree


def in_doubt(root, **unfinished):
    with Source(Directory(root), sorted(each.name for each in root.iterdir())) as source:
        return cut_short(source, UnfinishedWrites(**unfinished))


def safetensors(path):
    tensor = {"dtype": "U8", "shape": [100_000], "data_offsets": [0, 100_000]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "w": tensor}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(100_000))


@pytest.mark.parametrize(
    ("name", "save"),
    [("a.npz", lambda path: np.savez(path, np.zeros(20_000))), ("a.safetensors", safetensors)],
)
def test_a_model_file_shows_that_it_was_cut(tmp_path, name, save):
    save(file := tmp_path / name)
    assert in_doubt(tmp_path) == []
    for size in (file.stat().st_size - 30, 50_000, 20, 0):
        os.truncate(file, size)
        assert in_doubt(tmp_path) == [name]
    os.utime(file, (0, 0))
    save(tmp_path / f"later-{name}")
    assert in_doubt(tmp_path) == []


def test_other_files_under_those_names_are_left_alone(tmp_path):
    odd = (2).to_bytes(8, "little") + b"{}"
    write_tree(tmp_path, {"a.pt": "text", "b.ckpt": "", "c.safetensors": odd, "d.safetensors": "x"})
    assert in_doubt(tmp_path) == []


def test_a_file_that_was_open_at_term_is_in_doubt_unless_the_job_saved_afterwards(tmp_path):
    write_tree(tmp_path, {"open": "x", "saved": "x", "train.log": "x"})
    for name, time in (("open", 100), ("saved", 100), ("train.log", 300)):
        os.utime(tmp_path / name, (time, time))
    inodes = [(tmp_path / name).stat().st_ino for name in ("open", "train.log")]
    assert in_doubt(tmp_path, inodes=inodes, finished_after=200) == ["open"]
    os.utime(tmp_path / "saved", (300, 300))
    assert in_doubt(tmp_path, inodes=inodes, finished_after=200) == []
