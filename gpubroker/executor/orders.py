"""What a sync answers."""

from typing import NamedTuple

from msgspec import Struct


class JobToRun(Struct):
    id: int
    project: str
    project_id: int
    command: list[str]
    env: dict[str, str]
    image: str | None
    workdir: str | None
    upload: str | None
    outputs: list[str]
    cpus: float | None
    memory_mib: int | None
    walltime_s: int | None
    sw_platform: str | None
    base_platform: str | None


class Order(Struct):
    attempt: int
    job: JobToRun
    gpus: list[str]
    gpu_count: int
    share_mib: int | None
    expires_in_s: float


class SyncAnswer(Struct):
    start: list[Order]
    stop: list[int]
    ignored: list[int]
    lease_s: int
    report_ttl_s: int
    next_sync_s: float
    node_known: bool


class Status(NamedTuple):
    state: str
    exit_code: int | None = None
    message: str | None = None

    @property
    def is_final(self) -> bool:
        return self.state not in ("queued", "running")


class CannotStart(Exception):
    """The fault may well be this node's, so the job should be tried elsewhere."""
