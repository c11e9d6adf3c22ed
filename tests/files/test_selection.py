"""Which of a directory's files go with a job."""

import subprocess

import pytest

from gpubroker.errors import InvalidInput
from gpubroker.files.selection import Selection
from tests.support.files import write_tree

NAMES = [
    ".env",
    "train.py",
    "a.log",
    "keep.log",
    "#hash",
    "with space ",
    "é.txt",
    "wandb/run/x",
    "job-17/model.pt",
    "data/a.csv",
    "data/keep/b.csv",
    "src/data",
    "src/a.log",
    "src/build/x.o",
    "src/deep/er/y.pt",
]
TREE = dict.fromkeys(NAMES, "")


def chosen(root, **options):
    return {name for name in Selection(root, **options).names if not name.endswith(".gitignore")}


def by_git(root):
    git = ["git", "-C", root, "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
    names = subprocess.run(git, capture_output=True, text=True, check=True).stdout.split("\0")
    return {name for name in names if name and not name.endswith(".gitignore")}


@pytest.mark.parametrize(
    ("top", "inner"),
    [
        (".env\nwandb/\njob-*/", ""),
        ("*.log\n!keep.log", "!a.log"),
        ("data/", "/build"),
        ("/data", "*"),
        ("data/*\n!data/keep", "deep/**/*.pt"),
        ("data/\n!data/keep/b.csv", ""),
        ("*\n!*/\n!*.py", "!*.o"),
        ("**/build\nsrc/**/y.pt", "!build"),
        ("#hash\nwith space\\ \n*.log  \né*", ""),
        ("\\#hash\n[a-c].log\n!\n[\nbad\\", ""),
        ("data/**\n!data/keep/\n!data/keep/**", ""),
        ("src/**/", ""),
    ],
)
def test_it_leaves_out_what_git_does(tmp_path, top, inner):
    write_tree(tmp_path, TREE | {".gitignore": top, "src/.gitignore": inner})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for root in (tmp_path, tmp_path / "src"):
        assert chosen(root) == by_git(root)
    assert chosen(tmp_path) < chosen(tmp_path, include_ignored=True) == set(NAMES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_gitignore_as_windows_saves_it(tmp_path, encoding):
    write_tree(tmp_path, TREE | {".gitignore": ".env\r\nwandb/\r\n".encode(encoding)})
    assert Selection(tmp_path).ignored == [".env", "wandb/"]


def test_what_is_named_is_sent_though_it_is_ignored(tmp_path):
    write_tree(tmp_path, TREE | {".gitignore": "data\n*.csv\n.env", ".git/HEAD": ""})
    assert chosen(tmp_path / "data") == {"a.csv", "keep/b.csv"}
    assert chosen(tmp_path / ".env") == {".env"}


def test_a_link_out_of_the_directory_is_not_followed(tmp_path):
    write_tree(tmp_path, {"key": "secret", "code/a": ""})
    (tmp_path / "code/link").symlink_to(tmp_path / "key")
    with pytest.raises(InvalidInput, match="links to"):
        Selection(tmp_path / "code")
