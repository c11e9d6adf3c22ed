import errno
import os

import pytest

from gpubroker.executor.job_directory import JobDirectory
from gpubroker.files.directory import Directory
from gpubroker.files.selection import Selection
from gpubroker.files.source import Source
from gpubroker.private_files import kept_secret
from gpubroker.protocol.files import File, Manifest
from jobs.files import manifests
from tests.support.files import read_tree, write_tree


@pytest.mark.parametrize(
    "patterns", [["c"], ["c/*"], ["c/**"], ["**"], ["**/*"], ["c", "c/last"], ["c/last/m", "c"]]
)
def test_a_link_is_kept_or_followed_but_never_both(tmp_path, patterns):
    write_tree(tmp_path, {"c/9/m": ""})
    (tmp_path / "c/last").symlink_to("9")
    directory = JobDirectory(tmp_path)
    names, _ = directory.matching(patterns, 100)
    assert set(names) in ({"c/9/m", "c/last"}, {"c/9/m", "c/last/m"})
    with Source(directory, names) as source:
        manifests.check(Manifest(source.files, []))


def test_a_dropped_link_does_not_hide_that_there_are_more_files(tmp_path):
    write_tree(tmp_path, {"c/9/m": "", "y": "", "z": ""})
    (tmp_path / "c/last").symlink_to("9")
    names, _ = JobDirectory(tmp_path).matching(["c", "c/last", "y", "z"], 3)
    assert names == ["c/9/m", "c/last/m", "y"]


def test_a_checkpoints_link_takes_the_place_of_an_inputs_directory(tmp_path):
    directory = JobDirectory(write_tree(tmp_path, {"last/m": "input", "9/m": "saved"}))
    directory.prepare_drafts(1)
    directory.publish(1, [(0, File("last", 0, link="9"))])
    assert (tmp_path / "last/m").read_text() == "saved"


def test_no_file_of_a_set_is_written_through_one_of_its_links(tmp_path):
    directory = Directory(write_tree(tmp_path, {"mine/a": "kept"}))
    directory.prepare_drafts(1)
    with pytest.raises(IsADirectoryError):
        directory.publish(1, [(0, File("last", 0, link="mine")), (1, File("last/a", 0))])
    assert read_tree(tmp_path / "mine") == {"a": b"kept"}


@pytest.mark.parametrize(
    "look",
    [
        lambda stale: JobDirectory(stale).matching(["*"], 100),
        lambda stale: Selection(stale.parent),
        kept_secret,
    ],
)
def test_a_failing_mount_does_not_pass_for_an_absent_file(tmp_path, monkeypatch, look):
    def failing(real):
        def stat(path, **options):
            if f"{path}".endswith("stale"):
                raise OSError(errno.ESTALE, "Stale file handle")
            return real(path, **options)

        return stat

    write_tree(tmp_path, {"stale": "key"})
    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    with pytest.raises(OSError, match="Stale"):
        look(tmp_path / "stale")
