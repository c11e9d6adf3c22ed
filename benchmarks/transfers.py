"""Large files in and out, against `curl` to the same store: speed, memory, and others' calls.

python -m benchmarks.transfers [--gb 5] [--store directory|s3] [--at-once 8]

It needs free disk for the file ten times over.
"""

import argparse
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory

import psutil

from benchmarks.seaweed import BUCKET, Seaweed, seaweed
from benchmarks.stack import Connection, fresh_broker
from broker.stack.local import LocalStack
from gpubroker import Client

_ROLES = ("granian", "postgres", " agent", " worker", " upload", " fetch", "discard")


class Bench:
    def __init__(self, stack: LocalStack, admin: Client, scratch: Path, size: int) -> None:
        self.stack, self.admin, self.scratch, self.size = stack, admin, scratch, size
        self.file = scratch / "data"
        admin.call("POST", "sites", {"name": "uni"})
        admin.call("POST", "users", {"username": "ada", "projects": ["default"]})
        self.token = admin.call("POST", "tokens", {"user": "ada"})["token"]
        self.client = Client(stack.url, self.token)

    def start(self, module: object, *arguments: object, token: str = "") -> subprocess.Popen[str]:
        env = os.environ | {"GPUBROKER_URL": self.stack.url, "GPUBROKER_TOKEN": token or self.token}
        command = [sys.executable, "-m", *map(str, (module, *arguments))]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)

    def run(self, *arguments: object) -> str:
        return finished(self.start("gpubroker", *arguments))

    def speed(self, what: str, seconds: float) -> None:
        print(f"  {what:<34}{self.size / seconds / 1e6:6.0f} MB/s  {seconds:6.1f} s", flush=True)

    @contextmanager
    def timed(self, what: str) -> Iterator[None]:
        os.sync()
        began = time.perf_counter()
        yield
        self.speed(what, time.perf_counter() - began)

    def with_curl(self, s3: Seaweed | None) -> None:
        copy, stored = self.scratch / "copy", self.scratch / "stored"
        put = get = stored.as_uri()
        if s3:
            whole = {"Bucket": BUCKET, "Key": "whole"}
            put, get = (s3.s3.generate_presigned_url(f"{m}_object", whole) for m in ("put", "get"))
        with self.timed("curl in"):
            subprocess.run(["curl", "-sSf", "-T", self.file, put], check=True)
            if not s3:  # the broker too answers only once the bytes are on disk
                subprocess.run(["sync", stored], check=True)
        with self.timed("curl out"):
            subprocess.run(["curl", "-sSf", "-o", copy, get], check=True)
        copy.unlink()
        stored.unlink(missing_ok=True)

    def through_a_job(self) -> int:
        """The job drops the first byte, so that the store has no piece of its output."""
        with self.timed("gpubroker files upload"):
            upload = self.run("files", "upload", self.file).strip()
        with self.timed("the same again"):
            self.run("files", "upload", self.file)
        script = "date +%s.%N; tail -c +2 data >out; rm data; sync; date +%s.%N"
        job_id = self.client.submit(["sh", "-c", script], upload=upload, outputs=["out"]).id
        job = self.client.wait(job_id)
        began, ended = map(float, b"".join(self.client.logs(job_id)).split())
        self.speed("store to node, with its cache", began - job.submitted_at.timestamp())
        self.speed("node to store", job.finished_at.timestamp() - ended)
        with self.timed("gpubroker fetch"):
            self.run("fetch", job_id, "--to", self.scratch / "fetched")
        subprocess.run(["cmp", "-i", "1:0", self.file, self.scratch / "fetched/out"], check=True)
        shutil.rmtree(self.scratch / "fetched")
        as_zip = [
            "curl",
            "-sSfK-",
            "-o",
            os.devnull,
            f"{self.stack.url}/api/v1/jobs/{job_id}/outputs",
        ]
        with self.timed("as a zip archive, by curl"):
            login = f'oauth2-bearer = "{self.token}"'
            subprocess.run([*as_zip, "--limit-rate", "200M"], input=login, text=True, check=True)
        return job_id

    def at_once(self, what: str, commands: list[list[object]], job_id: int) -> None:
        connection, waits = Connection(self.stack), defaultdict(list)
        os.sync()
        began, transfers = time.perf_counter(), [self.start(*each) for each in commands]
        while any(each.poll() is None for each in transfers):
            for call in (
                ("GET", f"jobs/{job_id}"),
                ("POST", "jobs", {"command": ["true"], "gpu": {}}),
            ):
                asked_at = time.perf_counter()
                connection.call(*call)
                waits[call[0]].append(1000 * (time.perf_counter() - asked_at))
            time.sleep(0.05)
        self.speed(
            f"{len(commands)} {what}, together", (time.perf_counter() - began) / len(commands)
        )
        list(map(finished, transfers))
        for method, each in waits.items():
            median, p99 = (quantiles(each, n=100)[i] for i in (49, 98))
            print(
                f"    {len(each)} {method}s: median {median:.0f} ms, 99% within {p99:.0f}, "
                f"longest {max(each):.0f}, {sum(ms > 100 for ms in each)} over 100"
            )


def finished(process: subprocess.Popen[str]) -> str:
    output = process.communicate()[0]
    if process.returncode:
        raise SystemExit(f"{process.args} failed")
    return output


@contextmanager
def memory_watched() -> Iterator[None]:
    """Each process is compared with its size at the start, which for a command is nothing."""

    def sizes() -> Iterator[tuple[int, str, int]]:
        for process in ours():
            with suppress(psutil.Error):
                line = " ".join([*process.parent().cmdline()[:4], *process.cmdline()])
                if role := next((each for each in _ROLES if each in line), None):
                    memory = process.memory_info()
                    yield process.pid, role.strip(), memory.rss - memory.shared

    def ours() -> list[psutil.Process]:
        return psutil.Process().children(recursive=True)

    before, growth = {pid: size for pid, _, size in sizes()}, defaultdict[str, int](int)
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(0.25):
            for pid, role, size in sizes():
                growth[role] = max(growth[role], size - before.get(pid, 0))

    threading.Thread(target=watch, daemon=True).start()
    yield
    is_over.set()
    print("    grew by, in MiB:", ", ".join(f"{role} {n >> 20}" for role, n in growth.items()))


def measure(store: str, size: int, at_once: int) -> None:
    print(f"{size / 1e9:g} GB, with the store in {store}")
    with ExitStack() as undo:
        scratch = Path(undo.enter_context(TemporaryDirectory(prefix="gpubroker-bench-")))
        scratch.chmod(0o711)
        s3 = undo.enter_context(seaweed()) if store == "s3" else None
        stack, admin = undo.enter_context(fresh_broker(s3.location("files") if s3 else ""))
        bench = Bench(stack, admin, scratch, size)
        with bench.file.open("wb") as file:
            file.writelines(os.urandom(10**6) for _ in range(size // 10**6))
        bench.with_curl(s3)

        token = admin.call("POST", "tokens", {"site": "uni"})["token"]
        options = ["--site=uni", f"--state-dir={scratch}/node", "--trust-jobs", "--no-containers"]
        agent = bench.start("gpubroker", "agent", *options, token=token)
        undo.callback(agent.wait)
        undo.callback(agent.terminate)
        bench.client.wait(bench.client.submit(["true"]).id)
        with memory_watched():
            job_id = bench.through_a_job()
        agent.terminate()
        agent.wait()
        shutil.rmtree(scratch / "node")
        if not at_once:
            return

        with memory_watched():
            bench.at_once("fetches", [["benchmarks.discard", job_id]] * at_once, job_id)
        projects = [f"project-{n}" for n in range(at_once)]  # which share no pieces
        for name in projects:
            admin.call("POST", "projects", {"name": name, "members": ["ada"]})
        with memory_watched():
            upload = ["gpubroker", "files", "upload", bench.file, "--project"]
            bench.at_once("uploads", [[*upload, name] for name in projects], job_id)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, default=5)
    parser.add_argument("--store", choices=["directory", "s3"], default="directory")
    parser.add_argument("--at-once", type=int, default=8)
    asked = parser.parse_args()
    measure(asked.store, int(asked.gb * 1000) * 10**6, asked.at_once)
