"""An account, and becoming it."""

import os
from typing import NamedTuple


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]


def become(account: Account | None) -> None:
    """None stands for the account that we already have."""
    if account:
        os.setgroups(account.groups)
        os.setgid(account.gid)
        os.setuid(account.uid)
