"""The Python client."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from math import inf
from pathlib import Path
from typing import Any
from uuid import uuid4

from msgspec import convert

from gpubroker.errors import BrokerError, Unreachable
from gpubroker.files import receiving, sending
from gpubroker.files.remote import Progress, Remote
from gpubroker.protocol import path
from gpubroker.protocol.explanations import Explanation
from gpubroker.protocol.files import FileSet
from gpubroker.protocol.jobs import Job, JobDetail
from gpubroker.transport import Transport
lazy from gpubroker.files.selection import Selection

__all__ = ["BrokerError", "Client", "Unreachable"]

logger = logging.getLogger(__name__)

_TO_SEND_RESULTS = timedelta(minutes=1)


class Client(Transport):
    """With no arguments it finds the broker as the command line does."""

    def submit(
        self, command: Sequence[str], *, idempotency_key: str | None = None, **fields: Any
    ) -> Job:
        """The fields are those of `POST /jobs`. A retry never creates a second job."""
        return convert(self.submit_json({"command": command, **fields}, idempotency_key), Job)

    def submit_many(
        self, jobs: Iterable[Mapping[str, Any]], *, idempotency_key: str | None = None
    ) -> list[int]:
        """Up to 10,000 jobs, all or nothing. Returns their ids, in order."""
        return [job["id"] for job in self.submit_json(list(jobs), idempotency_key)]

    def match(self, **fields: Any) -> Explanation:
        """Where such a job would go, or why it would wait."""
        return convert(self.call("POST", "match", fields, repeatable=True), Explanation)

    def job(self, job_id: int) -> JobDetail:
        return convert(self.call("GET", path("jobs", job_id)), JobDetail)

    def jobs(self, **filters: Any) -> Iterator[Job]:
        """Newest first. Filter by `state`, `site`, `project` or `submitter`."""
        return (convert(job, Job) for job in self.pages("jobs", **filters))

    def explain(self, job_id: int) -> Explanation:
        return convert(self.call("GET", path("jobs", job_id, "explain")), Explanation)

    def cancel(self, job_id: int) -> JobDetail:
        return convert(
            self.call("POST", path("jobs", job_id, "cancel"), repeatable=True), JobDetail
        )

    def wait(self, job_id: int, timeout_s: float = inf) -> JobDetail:
        """The job, once it has finished. Raises TimeoutError, and rides out an outage."""
        deadline = time.monotonic() + timeout_s
        for pause_s in _pauses():
            with suppress(Unreachable):
                if (job := self.job(job_id)).is_finished:
                    break
            if (left_s := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"job {job_id} has not finished after {timeout_s:g} s")
            time.sleep(min(pause_s, left_s))
        return job

    def logs(
        self, job_id: int, *, follow: bool = False, on_state: Callable[[str], None] | None = None
    ) -> Iterator[bytes]:
        """What the job has printed. With `follow`, until it finishes and through any outage."""
        position, pauses = None, _pauses()
        while True:
            with suppress(*[Unreachable] * (follow and position is not None)):
                page = self.send("GET", path("jobs", job_id, "log"), query={"after": position})
                if on_state:
                    on_state(page.headers["Job-State"])
                position = page.headers["Log-Position"]
                if page.content:
                    yield page.content
                    pauses = _pauses()
                elif not follow or page.headers["Log-Finished"] == "true":
                    return
            if follow:
                time.sleep(next(pauses))

    def upload(
        self,
        source: str | Path,
        exclude: Sequence[str] = (),
        *,
        include_ignored: bool = False,
        project: str | None = None,
        progress: Progress | None = None,
    ) -> str:
        """Send a directory or file. Give what this returns as `upload` to any of your jobs.

        What `.gitignore` lists is left out, with a warning in the log, unless `include_ignored`.
        """
        chosen = Selection(Path(source), exclude, include_ignored=include_ignored)
        if chosen.ignored:
            logger.warning("%s", chosen.ignored_in_words())
        return sending.upload(Remote(self, progress=progress), chosen, project)

    def fetch(
        self,
        job_id: int,
        directory: str | Path,
        *,
        only: Sequence[str] = (),
        checkpoint: bool = False,
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> list[Path]:
        """Write a job's outputs, or its latest checkpoint, into a directory.

        `only` names files, directories or patterns. If some results are still on the job's node,
        a warning in the log says so.
        """
        job = self._once_stopped(job_id)
        asked = {"kind": "checkpoint" if checkpoint else "outputs"}
        found = self.call("GET", path("jobs", job_id, "results"), query=asked)
        if job.holding:
            logger.warning("Job %s: %s.", job_id, job.holding)
        return self.fetch_files(
            found["id"], directory, only=only, overwrite=overwrite, progress=progress
        )

    def files(self, **filters: Any) -> Iterator[FileSet]:
        """Newest first. Filter by `kind`, `project`, `owner`, `job` or `upload`."""
        return (convert(each, FileSet) for each in self.pages("files", **filters))

    def fetch_files(
        self,
        set_id: int,
        directory: str | Path,
        *,
        only: Sequence[str] = (),
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> list[Path]:
        """Write one of `files` into a directory, as `fetch` does."""
        remote = Remote(self, progress=progress)
        return receiving.fetch(remote, set_id, Path(directory), only, overwrite=overwrite)

    def delete_files(self, set_id: int) -> int:
        """Delete one of `files`. Returns how many bytes of the quota that freed."""
        return int(self.call("DELETE", path("files", set_id))["freed_bytes"])

    def set_secret(self, name: str, value: str) -> None:
        """A job that lists the name in `secrets` gets the value as a variable."""
        self.call("PUT", path("secrets", name), {"value": value})

    def delete_secret(self, name: str) -> None:
        self.call("DELETE", path("secrets", name))

    def submit_json(self, body: object, idempotency_key: str | None = None) -> Any:
        """`POST /jobs`, with the answer as it came."""
        headers = {"Idempotency-Key": idempotency_key or uuid4().hex}
        return self.call("POST", "jobs", body, headers=headers, repeatable=True)

    def _once_stopped(self, job_id: int) -> JobDetail:
        """A job counts as cancelled at once, but it has its grace before it sends its results."""
        for pause_s in _pauses():
            job = self.job(job_id)
            if not (job.finished_at and job.attempts) or job.attempts[-1].ended_at:
                break
            due_at = job.finished_at + timedelta(seconds=job.grace_s) + _TO_SEND_RESULTS
            if datetime.now(UTC) > due_at:
                break
            time.sleep(pause_s)
        return job


def _pauses() -> Iterator[float]:
    """Quick at first, for a short job; slow later, for the broker's sake."""
    return (min(0.05 * 1.2 ** min(i, 30), 2) for i in count())
