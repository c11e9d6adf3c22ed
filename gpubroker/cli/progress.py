"""A progress bar for transfers. It shows on a terminal, once one has taken a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

lazy from rich import progress
lazy from rich.console import Console

_QUIET_S = 0.3


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    began, tasks = time.monotonic(), dict[str, Any]()
    bars: list[Any] = []
    with ExitStack() as shown:

        def advance(stage: str, done: int, total: int) -> None:
            if not bars and time.monotonic() - began > _QUIET_S:
                bars.append(shown.enter_context(_bar()))
            for bar in bars:
                if stage not in tasks:
                    tasks[stage] = bar.add_task(stage, total=total, completed=done)
                bar.update(tasks[stage], completed=done)

        yield advance


def _bar() -> Any:
    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        transient=True,
    )
