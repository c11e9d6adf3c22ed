"""The commands that run jobs at a site."""

import hashlib
import logging
import os
import re
import signal
import socket
import sys
import threading
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpubroker.cli import flag_values
from gpubroker.cli.imports import PANEL
from gpubroker.cli.output import harmless, remark
from gpubroker.errors import InvalidInput, in_field
lazy from gpubroker.decoding import Name, convert
lazy from gpubroker.executor import allowance
lazy from gpubroker.executor.accounts import Accounts, hide_token
lazy from gpubroker.executor.agent import Agent
lazy from gpubroker.executor.allocation_runner import Workplace
lazy from gpubroker.executor.containers import working_runtimes
lazy from gpubroker.executor.drivers import Driver
lazy from gpubroker.executor.drivers.node import NodeDriver
lazy from gpubroker.executor.drivers.slurm import SlurmDriver
lazy from gpubroker.executor.hardware import Hardware
lazy from gpubroker.executor.session import Session
lazy from gpubroker.executor.state_dir import StateDir, machine_id
lazy from gpubroker.executor.sync_loop import SyncLoop
lazy from gpubroker.files.cache import CacheDirectory
lazy from gpubroker.private_files import kept_secret
lazy from gpubroker.protocol.sync import SessionRequest
lazy from gpubroker.transport import Transport

commands = typer.Typer()

# Above the ranges that SSSD, systemd and container engines hand out.
_FIRST_UID = 2_100_000_000
_REQUEST_TIMEOUT_S = 30
_CACHE_SIZE, _KEEP_RESULTS = "20GB", "7d"
_PILOT_KEEPS_RESULTS = "1h"  # it holds its batch job's GPUs meanwhile

Site = Annotated[str, typer.Option(envvar="GPUBROKER_SITE", help="The site's name.")]
TrustJobs = Annotated[
    bool, typer.Option("--trust-jobs", help="Not as root: run jobs under this very account.")
]
RunAs = Annotated[
    list[str] | None, typer.Option(help="As root: PROJECT=ACCOUNT runs a project as a local user.")
]
FirstUid = Annotated[
    int,
    typer.Option(
        min=1000, max=2**32 - 2**20, help="As root: other projects get this uid plus their id."
    ),
]
AllowHttp = Annotated[
    bool,
    typer.Option(
        "--allow-http",
        envvar="GPUBROKER_ALLOW_HTTP",
        help="Trust a broker on another host over plain http://.",
    ),
]
CacheSize = Annotated[
    str, typer.Option(envvar="GPUBROKER_CACHE_SIZE", help="The most disk that cached inputs take.")
]
KeepResults = Annotated[
    str,
    typer.Option(
        envvar="GPUBROKER_KEEP_RESULTS",
        help="How long results that cannot be sent stay here.",
        show_default="7d, or 1h for a pilot",
    ),
]


class BatchSystem(StrEnum):
    SLURM = "slurm"


class Vendor(StrEnum):
    NVIDIA = "NVIDIA"
    AMD = "AMD"


@commands.command(rich_help_panel=PANEL)
def agent(
    site: Site,
    node: Annotated[str | None, typer.Option(help="The default is the host's name.")] = None,
    state_dir: Annotated[Path | None, typer.Option(help="Holds jobs' directories.")] = None,
    trust_jobs: TrustJobs = False,
    run_as: RunAs = None,
    first_uid: FirstUid = _FIRST_UID,
    allow_http: AllowHttp = False,
    cache_size: CacheSize = _CACHE_SIZE,
    keep_results: KeepResults = "",
    cpus: Annotated[float | None, typer.Option(min=0, help="Offer this many CPUs.")] = None,
    memory_mib: Annotated[int | None, typer.Option(min=0, help="Offer this much memory.")] = None,
    containers: Annotated[bool, typer.Option(help="Look for Apptainer, Podman and Docker.")] = True,
    pilot: Annotated[
        bool, typer.Option("--pilot", help="Sign the node off on leaving. A batch job implies it.")
    ] = False,
    idle_exit_s: Annotated[
        float | None, typer.Option(min=0, help="Leave after this long with no job.")
    ] = None,
    tool_timeout_s: Annotated[
        float, typer.Option(min=0.1, help="For nvidia-smi and the like.")
    ] = 20,
) -> None:
    """Report this machine's hardware and run the jobs that it is given.

    INT or TERM stops the jobs, which are then tried elsewhere. HUP restarts only the agent.
    """
    environment = dict(os.environ)
    accounts = Accounts(run_as or (), first_uid, trust_jobs=trust_jobs)
    batch_job_id = allowance.batch_job_id()
    # Two pilots may share a host.
    default_name = "-".join(filter(None, [socket.gethostname().partition(".")[0], batch_job_id]))
    with in_field("--node"):
        node = convert(node or re.sub(r"[^\w.-]", "_", default_name), Name)
    pilot = pilot or bool(batch_job_id)
    session, state = _set_up(site, node, state_dir, accounts, allow_http, pilot=pilot)
    hardware = Hardware(
        node, working_runtimes() if containers else (), tool_timeout_s, cpus, memory_mib
    )
    keep_results = keep_results or (_PILOT_KEEPS_RESULTS if pilot else _KEEP_RESULTS)
    loop = _loop(session, state, NodeDriver(hardware), accounts, cache_size, keep_results)
    running = Agent(session, hardware, loop)
    received = _catch_signals(running.loop.changed)
    running.start_reporting()

    def has_idled() -> bool:
        return (
            idle_exit_s is not None
            and not (running.loop.runners or running.loop.holding)
            and time.monotonic() - running.idle_since > idle_exit_s
        )

    running.loop.run(until=lambda: bool(received) or has_idled())
    if set(received) == {signal.SIGHUP}:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the new program catches it
        os.execve(sys.executable, sys.orig_argv, environment)
    running.leave(for_good=pilot, is_impatient=lambda: received.count(signal.SIGINT) > 1)


@commands.command(rich_help_panel=PANEL)
def gateway(
    site: Site,
    scheduler: BatchSystem = BatchSystem.SLURM,
    partition: str | None = None,
    account: Annotated[str | None, typer.Option(help="The Slurm account to charge.")] = None,
    state_dir: Annotated[
        Path | None, typer.Option(help="Holds jobs' directories. Batch nodes must see it too.")
    ] = None,
    gpu_vendor: Annotated[
        Vendor, typer.Option(case_sensitive=False, help="For jobs with an image.")
    ] = Vendor.NVIDIA,
    trust_jobs: TrustJobs = False,
    run_as: RunAs = None,
    first_uid: FirstUid = _FIRST_UID,
    allow_http: AllowHttp = False,
    cache_size: CacheSize = _CACHE_SIZE,
    keep_results: KeepResults = _KEEP_RESULTS,
) -> None:
    """Pass a site's jobs to its batch system. They run on while the gateway is stopped."""
    accounts = Accounts(run_as or (), first_uid, trust_jobs=trust_jobs)
    session, state = _set_up(site, None, state_dir, accounts, allow_http)
    match scheduler:
        case BatchSystem.SLURM:
            driver = SlurmDriver(state.root / "attempts" / "psij", partition, account, gpu_vendor)
    loop = _loop(session, state, driver, accounts, cache_size, keep_results)
    received = _catch_signals(loop.changed)
    remark(f"Serving {site} through {scheduler}, from {state.root}.")
    remark("The batch nodes must see that directory; --state-dir moves it.")
    loop.run(until=lambda: bool(received))
    session.close()


def _set_up(
    site: str,
    node: str | None,
    chosen: Path | None,
    accounts: Accounts,
    allow_http: bool,
    *,
    pilot: bool = False,
) -> tuple[Session, StateDir]:
    handler = logging.StreamHandler()
    handler.setFormatter(_HarmlessFormatter("%(asctime)s %(message)s"))
    logging.getLogger("gpubroker").addHandler(handler)
    logging.getLogger("gpubroker").setLevel(logging.INFO)
    broker = Transport(timeout_s=_REQUEST_TIMEOUT_S, retry=False)
    if not (allow_http or broker.is_private):
        raise InvalidInput(
            f"anyone on the way to {broker.url} could read this site's token and jobs' secrets, "
            "and have their own commands run here. Use https://, or accept that with --allow-http"
        )
    hide_token()

    own = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    base = chosen or (Path("/var/lib") if accounts.are_separate else own) / "gpubroker-jobs"
    # Attempt ids mean nothing to another broker, site or node, so each has its own directory.
    name, served = node or "gateway", hashlib.sha256(f"{broker.url} {site}".encode()).hexdigest()
    # A gateway's directory is shared, so it may move to another machine.
    machine = machine_id() if node else ""
    state = StateDir(
        base / f"{name}-{served[:8]}", machine, for_other_accounts=accounts.are_separate
    )
    # The credential is beside that directory, so that it outlasts a change of address.
    credential = kept_secret(base / f"{name}.credential")
    request = SessionRequest(credential, state.instance, node, state.boot, pilot=pilot)
    return Session(broker, site, request), state


def _loop(
    session: Session,
    state: StateDir,
    driver: Driver,
    accounts: Accounts,
    cache_size: str,
    keep_results: str,
) -> SyncLoop:
    with in_field("--cache-size"):
        cache = CacheDirectory(state.root / "cache", flag_values.mib(cache_size) << 20)
    with in_field("--keep-results"):
        keep_s = min(flag_values.seconds(keep_results), 10 * 365 * 86_400)
    return SyncLoop(Workplace(session, driver, accounts, cache, keep_s), state)


class _HarmlessFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return harmless(super().format(record)).replace("\n", " ")


def _catch_signals(wake: threading.Event) -> list[int]:
    received: list[int] = []

    def catch(number: int, _: object) -> None:
        received.append(number)
        threading.Thread(target=wake.set).start()  # the interrupted code may hold the event's lock

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, catch)
    return received
