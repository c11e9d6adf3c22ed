"""What an executor and the broker say to each other. A gateway gives no `node`."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpubroker.decoding import Id, Line, Name
from gpubroker.protocol.jobs import JobSpec

SESSION_HEADER = "Executor-Session"

Observed = Literal[
    "queued", "running", "succeeded", "failed", "start_failed", "stopped", "timed_out"
]


class SessionRequest(Struct, frozen=True):
    """The executor makes up its `credential`, and the first one sent under a name enrols it.

    `instance` names its state directory, and differs in a copy of that. `boot` stays the same for
    as long as the instance can be sure that no earlier process of its own is left. `asking_for_s`
    is how long it has been trying to open this session.
    """

    credential: Annotated[Line, Meta(min_length=32)]
    instance: Annotated[Line, Meta(min_length=1)]
    node: Name | None = None
    boot: Line = ""
    host: Line = ""
    pilot: bool = False
    asking_for_s: Annotated[float, Meta(ge=0, le=1e9)] = 0


class OpenedSession(Struct):
    """Send `session` in the `Executor-Session` header, beside the token."""

    session: str


class Status(Struct, frozen=True):
    """What an executor observes of an allocation."""

    state: Observed
    exit_code: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] | None = None
    message: Line | None = None
    batch_id: Line | None = None

    @property
    def is_final(self) -> bool:
        return self.state not in ("queued", "running")


class StatusUpdate(Status, frozen=True, kw_only=True):
    id: Id  # the attempt's


class SyncRequest(Struct, frozen=True):
    """A node that is `leaving` gives back what it has not started."""

    node: Name | None = None
    attempts: Annotated[list[StatusUpdate], Meta(max_length=100_000)] = []
    leaving: bool = False


class JobToRun(JobSpec, frozen=True, kw_only=True, omit_defaults=False):
    id: int
    project_id: int
    sw_platform: str | None = None
    base_platform: str | None = None


class Assignment(Struct):
    """An allocation, as its executor is told to start it."""

    attempt: int
    job: JobToRun
    gpus: list[str]
    gpu_count: int
    share_mib: int | None
    expires_in_s: float
    rank: int = 0


class SyncAnswer(Struct):
    """`ignored` lists attempts that are over, unknown to the broker, or not this executor's."""

    start: list[Assignment]
    stop: list[int]
    ignored: list[int]
    lease_s: int
    report_ttl_s: int
    next_sync_s: float
    node_known: bool


def as_line(text: str | None) -> str | None:
    """Any text as a `Line`, which is what the broker takes."""
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]+", " ", text or "").strip()[:255] or None
