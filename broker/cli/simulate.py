from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

from broker.cli.stack import PANEL
from gpubroker.cli.output import AsJson, print_json, print_table, say
from gpubroker.errors import InvalidInput
lazy from broker.simulation import replay, trace
lazy from broker.simulation.replay import Run

commands = typer.Typer()


@commands.command(rich_help_panel=PANEL)
def simulate(
    nodes: Annotated[Path, typer.Argument(help="CSV: sn, cpu_milli, memory_mib, gpu, model.")],
    jobs: Annotated[
        Path, typer.Argument(help="CSV: name, cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec.")
    ],
    seeds: Annotated[int, typer.Option(min=1, help="How many shuffles to average.")] = 10,
    first_seed: int = 42,
    demand: Annotated[int, typer.Option(min=1, max=1000, help="Stop at this % of capacity.")] = 100,
    timed: Annotated[
        bool, typer.Option("--timed", help="Follow the trace's clock instead, and report waits.")
    ] = False,
    speedup: Annotated[float, typer.Option(min=1e-6, help="With --timed, hasten arrivals.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Replay a job trace through the engine, with no database.

    By default jobs arrive shuffled and never leave, and one that does not fit is dropped.
    """
    if speedup != 1 and not timed:
        raise InvalidInput("--speedup needs --timed")
    node_list = _read(nodes, trace.read_nodes)
    job_list = _read(jobs, trace.read_jobs)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        advance = partial(
            progress.advance, progress.add_task("Replaying", total=1 if timed else seeds)
        )
        if timed:
            runs = [replay.follow_clock(node_list, job_list, speedup, advance)]
        else:
            numbers = range(first_seed, first_seed + seeds)
            runs = [replay.fill_up(node_list, job_list, seed, demand, advance) for seed in numbers]

    allocations = [run.allocation_percent for run in runs]
    if as_json:
        print_json({"allocation_percent": fmean(allocations), "runs": runs})
        return
    print_table(
        ["Seed", "Allocation", "Placed", "Unplaced", "Waits", "Placements/s"], map(_row, runs)
    )
    spread = f" (standard deviation {stdev(allocations):.2f})" if len(runs) > 1 else ""
    when = "between the first and the last arrival" if timed else f"at {demand}% demand"
    say(f"\nMean allocation {when}: {fmean(allocations):.2f}% of GPUs{spread}")


def _read[T](file: Path, reader: Callable[[bytes], T]) -> T:
    try:
        return reader(file.read_bytes())
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error}") from None


def _row(run: Run) -> list[object]:
    waits = "none: dropped"
    if run.wait_median_s is not None:
        waits = (
            f"median {run.wait_median_s:,.0f} s, 95% {run.wait_p95_s:,.0f} s, "
            f"longest {run.wait_longest_s:,.0f} s"
        )
    speed = f"{run.placements_per_s:,.0f}"
    return [run.seed, f"{run.allocation_percent:.2f}%", run.placed, run.unplaced, waits, speed]
