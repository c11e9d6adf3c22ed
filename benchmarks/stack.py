"""A throwaway broker with default settings, and the trace in the API's terms."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from broker.simulation.trace import TraceJob, TraceNode, device_of
from broker.stack.local import LocalStack
from gpubroker import Client
from gpubroker.protocol.sync import SESSION_HEADER


@contextmanager
def fresh_broker(file_store: str = "") -> Iterator[tuple[LocalStack, Client]]:
    for variable in ("DATABASE_URL", "REDIS_URL"):
        os.environ.pop(variable, None)
    os.environ["GPUBROKER_FILE_STORE"] = file_store
    with (
        TemporaryDirectory(prefix="gpubroker-bench-") as data_dir,
        LocalStack(Path(data_dir)) as stack,
        Client(stack.url, stack.admin_token) as client,
    ):
        yield stack, client


def add_site(client: Client, name: str, nodes: list[TraceNode]) -> None:
    client.call("POST", "sites", {"name": name, "gpu_capable": True, "report_ttl_s": 86_400})
    reports = (
        {
            "node": node.sn,
            "cpus": node.cpu_milli / 1000,
            "memory_mib": node.memory_mib,
            "gpus": [device_of(node)] * node.gpu,
        }
        for node in nodes
    )
    while batch := list(islice(reports, 1000)):
        client.call("POST", f"sites/{name}/reports", batch)


def as_request(job: TraceJob) -> dict[str, Any]:
    return {"command": ["true"], **msgspec.to_builtins(job.request)}


class Connection:
    """One keep-alive connection. The load generator shares the cores, so it must be light."""

    def __init__(self, stack: LocalStack) -> None:
        self._http = HTTPConnection(stack.host, stack.port, timeout=240)
        self._used_at = 0.0
        self._headers = {"Authorization": f"Bearer {stack.admin_token}"}

    def send(self, method: str, path: str, body: bytes | None = None, session: str = "") -> bytes:
        if time.monotonic() - self._used_at > 10:
            self._http.close()  # the server may have, too
        self._used_at = time.monotonic()
        headers = self._headers | {SESSION_HEADER: session} if session else self._headers
        self._http.request(method, f"/api/v1/{path}", body, headers)
        response = self._http.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise OSError(f"{method} {path}: {response.status} {answer[:300]!r}")
        return answer

    def call(self, method: str, path: str, body: object = None, session: str = "") -> Any:
        data = None if body is None else msgspec.json.encode(body)
        return msgspec.json.decode(self.send(method, path, data, session) or b"null")

    def time_to_placement(self, job: object) -> float:
        began = time.perf_counter()
        job_id = self.call("POST", "jobs", job)["id"]
        while self.call("GET", f"jobs/{job_id}")["state"] == "pending":
            if time.perf_counter() - began > 60:
                raise TimeoutError(f"job {job_id} was not placed")
        return time.perf_counter() - began

    def drain(self, began: float, quiet_s: float = 2) -> tuple[int, float]:
        """Watch the count of assigned jobs until it rests. Returns it, and when it last moved."""
        assigned, moved_at = -1, began
        while time.perf_counter() - moved_at < quiet_s:
            if (count := self.call("GET", "jobs/counts")["assigned"]) != assigned:
                assigned, moved_at = count, time.perf_counter()
            time.sleep(0.02)
        return assigned, moved_at - began
