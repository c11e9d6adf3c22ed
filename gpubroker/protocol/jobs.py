"""Jobs as the API shows them."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct

from gpubroker.protocol.files import HeldResults

DEFAULT_GRACE_S = 30

State = Literal["pending", "assigned", "running", "succeeded", "failed", "cancelled"]


class JobInput(Struct, frozen=True, omit_defaults=True):
    """An upload, or another job's outputs, which the job finds at `path` in its directory."""

    path: str
    upload: str | None = None
    job: int | None = None


class JobSpec(Struct, frozen=True, omit_defaults=True):
    """What a job asks for. Its limits are checked once, at submission, and are not stated here."""

    command: list[str] = []
    name: str = ""
    project: str | None = None
    priority: int = 0
    env: dict[str, str] = {}
    image: str | None = None
    workdir: str | None = None
    upload: str | None = None
    inputs: list[JobInput] = []
    outputs: list[str] = []
    checkpoint: list[str] = []
    checkpoint_every_s: int | None = None
    grace_s: int = DEFAULT_GRACE_S
    secrets: list[str] = []
    cpus: float | None = None
    memory_mib: int | None = None
    walltime_s: int | None = None
    max_attempts: int = 3
    retry_on_failure: bool = False
    sites: list[str] = []
    exclude_sites: list[str] = []
    gpu: Any = None
    architecture: Any = None
    accelerators: Any = None
    instance_type: str | None = None


class Rank(Struct):
    """An attempt's part on one node. In a batch system the node is not known."""

    rank: int
    node: str | None
    gpus: list[str]


class AttemptSummary(Struct, kw_only=True):
    """Where an attempt runs. `node` and `gpus` are those of rank 0.

    `alternative` is the position, from 0, of the entry of `gpu` that was used.
    """

    attempt: int
    site: str
    node: str | None
    gpus: list[str]
    gpu_count: int
    model: str | None
    share_mib: int | None
    alternative: int | None
    flagged: bool
    batch_id: str | None = None
    nodes: list[Rank] = []

    @property
    def place(self) -> str:
        return f"{self.site}/{self.node}" if self.node else self.site

    def __str__(self) -> str:
        share = f"{self.share_mib} MiB of " if self.share_mib else ""
        return self.place + (f" ({share}{self.gpu_count} x {self.model})" if self.gpu_count else "")


class AttemptDetail(AttemptSummary, kw_only=True):
    state: str
    assigned_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    exit_code: int | None
    message: str
    held_results: HeldResults | None = None

    @property
    def note(self) -> str:
        """What its executor says of it while it runs."""
        return self.message if self.state == "running" else ""

    @property
    def holding(self) -> str:
        """Where its unsent results are, and why."""
        if not (held := self.held_results):
            return ""
        stay = "stay" if held.until > datetime.now(UTC) else "were never sent. They stayed"
        return (
            f"some results {stay} at {self.place}, in {held.directory}, "
            f"until {held.until:%Y-%m-%d %H:%M %Z}, because {held.reason}"
        )


class Event(Struct):
    at: datetime
    event: str
    attempt: int | None
    message: str


class JobState(Struct):
    id: int
    state: str


class Job(JobSpec, frozen=True, kw_only=True, omit_defaults=False):
    id: int
    state: State
    submitter: str
    submitted_at: datetime
    requirement: dict[str, Any]
    asks_for: str
    assignment: AttemptSummary | None = None
    attempts_used: int = 0
    finished_at: datetime | None = None
    exit_code: int | None = None
    outcome: str | None = None
    end_reason: str | None = None
    held_results: HeldResults | None = None  # of its last attempt

    @property
    def is_finished(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")


class JobDetail(Job, frozen=True, kw_only=True):
    attempts: list[AttemptDetail]
    events: list[Event]

    @property
    def holding(self) -> str:
        return self.attempts[-1].holding if self.attempts else ""
