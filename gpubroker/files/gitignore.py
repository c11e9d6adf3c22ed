"""Reads `.gitignore` files, for a walk that judges each directory before what is in it."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec


class Rule(NamedTuple):
    directory: Path
    pattern: re.Pattern[str]
    ignores: bool
    is_for_directories: bool


def rules_in(directory: Path) -> list[Rule]:
    if not (file := directory / ".gitignore").is_file():
        return []
    data, rules = file.read_bytes(), []
    for line in data.decode(json.detect_encoding(data), "replace").splitlines():
        # pathspec lets these forms match all that is below a path, where git matches the path.
        text, slashes = re.subn(r"/ *$", "", line)
        text = re.sub(r"(^!?|/)(\*?)\* *$", lambda m: m[1] + "**/" * len(m[2]) + "?*", text)
        with suppress(ValueError):  # git too passes over a line that is no pattern
            for each in GitIgnoreSpec.from_lines([text]).patterns:
                if each.regex and each.include is not None:
                    rules.append(Rule(directory, each.regex, each.include, bool(slashes)))
    return rules


def rules_above(root: Path) -> list[Rule]:
    """Those of its repository. None, if the directory was named in spite of them."""
    chain = [root, *root.parents]
    top = next((i for i, each in enumerate(chain) if (each / ".git").exists()), 0)
    found: list[Rule] = []
    for level in range(top, 0, -1):
        found += rules_in(chain[level])
        if is_ignored(chain[level - 1], True, found):
            return []
    return found


def is_ignored(path: Path, is_directory: bool, rules: list[Rule]) -> bool:
    """The last rule that speaks of the path decides."""
    names = {each: path.relative_to(each).as_posix() for each in {rule.directory for rule in rules}}
    for directory, pattern, ignores, is_for_directories in reversed(rules):
        if (is_directory or not is_for_directories) and pattern.fullmatch(names[directory]):
            return ignores
    return False
