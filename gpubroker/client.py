"""The Python client."""

import errno
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from math import inf
from pathlib import Path
from typing import Any
from uuid import uuid4

from msgspec import convert

from gpubroker.errors import BrokerError, Unreachable
from gpubroker.protocol import path
from gpubroker.protocol.explanations import Explanation
from gpubroker.protocol.jobs import Job, JobDetail
from gpubroker.transport import Transport

__all__ = ["BrokerError", "Client", "Unreachable"]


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

    def upload(self, source: str | Path, exclude: Sequence[str] = ()) -> str:
        """Send a directory or file. Give what this returns as `upload` to any of your jobs."""
        from gpubroker.uploads import packed

        data = packed(Path(source), exclude)
        return f"{self.send('POST', 'uploads', data, repeatable=True).json()['id']}"

    def fetch(self, job_id: int, directory: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write the outputs that the job declared into a directory."""
        from gpubroker import archives

        data = self.send("GET", path("jobs", job_id, "outputs")).content
        paths = [Path(directory, name) for name in archives.names_in(data)]
        for taken in filter(Path.exists, () if overwrite else paths):
            raise FileExistsError(
                errno.EEXIST, "it exists; fetch elsewhere, or overwrite", f"{taken}"
            )
        archives.unpack(data, Path(directory))
        return paths

    def submit_json(self, body: object, idempotency_key: str | None = None) -> Any:
        """`POST /jobs`, with the answer as it came."""
        headers = {"Idempotency-Key": idempotency_key or uuid4().hex}
        return self.call("POST", "jobs", body, headers=headers, repeatable=True)


def _pauses() -> Iterator[float]:
    """Quick at first, for a short job; slow later, for the broker's sake."""
    return (min(0.05 * 1.2 ** min(i, 30), 2) for i in count())
