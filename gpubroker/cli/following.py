"""Prints a job's log as it comes, and meanwhile says why the job waits."""

import codecs
import re
import sys
import time

from gpubroker.cli.output import ExitCode, print_json, remark
lazy from gpubroker.client import Client
lazy from gpubroker.protocol.jobs import Job

_EXPLAINED_EVERY_S = 10
_QUIET_S = 0.5  # most jobs have started by then, and need no commentary
_NO_AGENT_AFTER_S = 45
# All but colours, erasing the line, tabs and returns, which progress bars use.
_TERMINAL_CODE = re.compile(r"\x1b(?!\[[0-9;]*[mK])|[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")


def wait_for(client: Client, ids: list[int], as_json: bool) -> int:
    """The exit code of the first job that failed. With JSON, logs are left out."""
    jobs = []
    try:
        for job_id in ids:
            remark(f"Job {job_id} submitted.")
            print_log(client, job_id, follow=True, silently=as_json)
            jobs.append(job := client.job(job_id))
            remark(f"Job {job_id} {_ending(job)}.")
            if job.holding:
                remark(f"But {job.holding}.")
    except KeyboardInterrupt:
        remark(
            f"\nNo longer waiting. The job goes on: see `gpubroker logs -f {job_id}`, or `cancel`."
        )
        return 130
    if as_json:
        print_json(jobs if len(ids) > 1 else jobs[0])
    failed = (job for job in jobs if job.state != "succeeded")
    return next((job.exit_code or ExitCode.JOB_DID_NOT_END for job in failed), 0)


def print_log(client: Client, job_id: int, *, follow: bool, silently: bool = False) -> None:
    """A pipe gets the bytes as they are. A terminal is not handed to whoever wrote the job."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for data in client.logs(
        job_id, follow=follow, on_state=_Commentary(client, job_id) if follow else None
    ):
        if sys.stdout.isatty():
            data = _TERMINAL_CODE.sub("\ufffd", decoder.decode(data)).encode()
        if not silently:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


class _Commentary:
    def __init__(self, client: Client, job_id: int) -> None:
        self._client, self._job_id = client, job_id
        self._state, self._since, self._due_at = "", 0.0, 0.0
        self._said: object = None

    def __call__(self, state: str) -> None:
        now = time.monotonic()
        if state != self._state:
            self._state, self._since = state, now
            self._due_at = now + (_QUIET_S if state == "pending" else 0)
        if now >= self._due_at and state in ("pending", "assigned", "running"):
            self._due_at = now + _EXPLAINED_EVERY_S if state != "running" else float("inf")
            line, gist = self._waiting() if state == "pending" else self._placed(now - self._since)
            if line and gist != self._said:
                self._said = gist
                remark(line)

    def _waiting(self) -> tuple[str, object]:
        """A line, and what of it is news. An estimate that only counts down is not."""
        why = self._client.explain(self._job_id)
        causes = [(site.verdict, site.reasons and site.reasons[0].code) for site in why.sites]
        line = f"Waiting: {why.summary}" if why.waiting_for else ""
        return line, (why.waiting_for, why.position, why.held, causes)

    def _placed(self, for_s: float) -> tuple[str, object]:
        placed = self._client.job(self._job_id).assignment
        line = f"Placed at {placed}." if placed else ""
        if self._state == "assigned" and placed and placed.node and for_s > _NO_AGENT_AFTER_S:
            line = f"{placed.node} has not started the job. Is `gpubroker agent` running there?"
        return line, line


def _ending(job: Job) -> str:
    hint = (
        f"; for its outputs, `gpubroker fetch {job.id}`" if job.outputs and job.assignment else ""
    )
    where = f" at {job.assignment}" if job.assignment else ""
    return (
        f"succeeded{where}{hint}"
        if job.state == "succeeded"
        else f"{job.state}: {job.outcome}{hint}"
    )
