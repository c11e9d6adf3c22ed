"""Runs jobs through real agents while killing and freezing every part, and then audits the lot."""

import os
import random
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import psutil
import psycopg
import typer
from redis import Redis, RedisError

from benchmarks.stack import fresh_broker
from broker.demo.fleet import Card, SimulatedNode, agent_for
from broker.stack.processes import stop_together
from broker.stack.roles import Role
from gpubroker import Unreachable
from tests.support import audit

_CARD = Card("Tesla T4", 15360, "12.2", "535.104.05")
# The kernel's locks show whether a job, or a whole GPU, is ever in use twice at once.
JOB = """
exec 9>"$1/job-$GPUBROKER_JOB_ID"; flock -n 9 || echo "job $GPUBROKER_JOB_ID ran twice at once" >>"$1/faults"
exec 8>"$1/$CUDA_VISIBLE_DEVICES"; flock -n $2 8 || echo "$CUDA_VISIBLE_DEVICES was overbooked" >>"$1/faults"
sleep $3 && echo $GPUBROKER_JOB_ID >>"$1/done"
"""


class Link:
    """An agent's way to the broker, on loopback, which can be cut."""

    def __init__(self, port):
        self._listener, self._target = socket.create_server(("127.0.0.1", 0)), ("127.0.0.1", port)
        self.url, self.is_cut = f"http://127.0.0.1:{self._listener.getsockname()[1]}", False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            near, _ = self._listener.accept()
            try:
                far = socket.create_connection(self._target)
            except OSError:
                near.close()
                continue
            for ends in ((near, far), (far, near)):
                threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and not self.is_cut:
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


@dataclass
class Run:
    database_url: str
    ledger: Path
    accepted: list[int]

    def findings(self):
        with psycopg.connect(self.database_url) as database:
            found = [
                f"{fault}: {rows[:5]}" for fault, rows in audit.faults(database.cursor()).items()
            ]
            states = dict(database.execute("SELECT id, state FROM jobs_job").fetchall())
            [(live,)] = database.execute("SELECT count(*) FROM jobs_attempt WHERE ended_at IS NULL")
        done = set(map(int, (self.ledger / "done").read_text().split()))
        checks = {
            "accepted jobs were lost": set(self.accepted) - states.keys(),
            "jobs exist that nobody submitted": states.keys() - set(self.accepted),
            "jobs did not succeed": {job for job, state in states.items() if state != "succeeded"},
            "jobs never ran to their end": set(self.accepted) - done,
        }
        found += [f"{what}: {sorted(jobs)[:10]}" for what, jobs in checks.items() if jobs]
        return (
            found
            + [f"{live} attempts are still booked"] * bool(live)
            + (self.ledger / "faults").read_text().splitlines()
        )


def duplicate(node, url, token, directory, copied):
    """A second agent under the node's name, as on a machine cloned before or after it enrolled."""
    home = Path(mkdtemp(prefix="clone-", dir=directory))
    home.chmod(0o711)
    if copied:
        state = [each for each in directory.glob(f"{node.name}[-.]*") if "tools" not in each.name]
        subprocess.run(["cp", "-a", *state, home], capture_output=True)  # files come and go
    (clone := agent_for(node, url, token, home)).start()
    return clone


def _faults(stack, agents, links, clone, chance, lease_s):
    """Each is a name, what to do, and how to undo it. Every kind comes once before any repeats."""

    def family(child):
        with suppress(psutil.Error):
            return [process := psutil.Process(child.process.pid), *process.children(recursive=True)]
        return []

    def send(processes, number):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)

    def flush():
        with (
            suppress(RedisError),
            Redis.from_url(stack.env["REDIS_URL"], socket_timeout=1) as redis,
        ):
            redis.flushall()

    while True:
        kinds = [
            (verb, name)
            for verb in ("kill", "freeze")
            for name in [*stack.children, "a web process", "an agent"]
        ]
        kinds += [("flush", "redis"), ("cut off", "an agent")]
        clones = [("duplicate", "an agent"), ("duplicate, with its state,", "an agent")]
        for verb, name in [*clones, *chance.sample(kinds, len(kinds))]:
            lasts_s = chance.choice([1, 1, 2, 1.3 * lease_s])
            if name == "an agent":
                targets = family(chance.choice(agents))[:1]
            else:
                targets = (
                    family(stack.children["web"])[-1:]
                    if name == "a web process"
                    else family(stack.children[name])
                )
            if verb == "kill":
                send(targets, signal.SIGKILL)
                yield f"{verb} {name}", 0, lambda: None
            elif verb == "freeze":
                send(targets, signal.SIGSTOP)
                yield (
                    f"{verb} {name}",
                    lasts_s,
                    lambda targets=targets: send(targets, signal.SIGCONT),
                )
            elif (verb, name) in clones:
                yield f"{verb} {name}", 3, clone(copied=verb != "duplicate")
            elif verb == "flush":
                yield f"{verb} {name}", 0, flush
            else:
                (link := chance.choice(links)).is_cut = True
                yield (
                    f"{verb} {name}",
                    1.5 * lease_s,
                    lambda link=link: setattr(link, "is_cut", False),
                )


def _submit(client, jobs, ledger, seed, lease_s, accepted):
    chance = random.Random(seed)
    for start in range(0, jobs, 50):
        batch = []
        for _ in range(min(50, jobs - start)):
            is_share, seconds = (
                chance.random() < 0.3,
                1.5 * lease_s if chance.random() < 0.02 else 0.3,
            )
            command = [
                "sh",
                "-c",
                JOB,
                "job",
                f"{ledger}",
                "-s" if is_share else "-x",
                f"{seconds}",
            ]
            batch.append(
                {
                    "command": command,
                    "gpu": {"fraction": 0.5} if is_share else {},
                    "max_attempts": 100,
                }
            )
        while True:
            with suppress(Unreachable):
                accepted += client.submit_many(batch, idempotency_key=f"batch-{start}")
                break
        while len(accepted) - len((ledger / "done").read_text().split()) > 300:
            time.sleep(0.2)


def run_chaos(undo, jobs, seed, lease_s, most_faults, within_s):
    stack, client = undo.enter_context(fresh_broker())
    directory = Path(undo.enter_context(TemporaryDirectory(prefix="gpubroker-chaos-", dir="/tmp")))
    directory.chmod(0o711)
    (ledger := directory / "ledger").mkdir()
    ledger.chmod(0o777)
    for name in ("done", "faults"):
        (ledger / name).touch()
        (ledger / name).chmod(0o666)

    client.call(
        "POST",
        "sites",
        {"name": "s", "gpu_capable": True, "lease_s": lease_s, "report_ttl_s": 2 * lease_s},
    )
    token = client.call("POST", "tokens", {"site": "s"})["token"]
    links = [Link(stack.port) for _ in range(3)]
    nodes = [SimulatedNode("s", f"n{i}", _CARD, 16) for i in range(3)]
    agents = [
        agent_for(node, link.url, token, directory) for node, link in zip(nodes, links, strict=True)
    ]
    clones, chance = [], random.Random(seed)
    undo.callback(stop_together, clones)

    def clone(copied):
        """It is left to meet the faults that follow, until it is refused."""
        which = chance.randrange(len(nodes))
        clones.append(duplicate(nodes[which], links[which].url, token, directory, copied))
        return lambda: None

    spares = {f"second {role}": stack.child_in(role) for role in (Role.WORKER, Role.BEAT)}
    stack.children |= spares
    undo.callback(stop_together, [*agents, *spares.values()])
    for child in (*agents, *spares.values()):
        child.start()

    run, deadline = Run(stack.env["DATABASE_URL"], ledger, []), time.monotonic() + within_s
    arguments = (client, jobs, ledger, seed, lease_s, run.accepted)
    threading.Thread(target=_submit, args=arguments, daemon=True).start()

    def pause(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            list(stack.revive_the_dead())
            for agent in agents:
                agent.revive()
            time.sleep(0.1)

    def is_over():
        with suppress(psycopg.OperationalError), psycopg.connect(run.database_url) as database:
            [(finished,)] = database.execute(
                "SELECT count(*) FROM jobs_job WHERE finished_at IS NOT NULL"
            )
            return finished >= jobs or time.monotonic() > deadline
        return time.monotonic() > deadline

    while len(list(client.pages("sites/s/executors"))) < len(agents):
        pause(0.5)
    pause(2)
    faults, done = _faults(stack, agents, links, clone, chance, lease_s), 0
    while done < most_faults and not is_over():
        name, lasts_s, mend = next(faults)
        try:
            print(f"{len(run.accepted):,} accepted: {name} for {lasts_s:g} s", flush=True)
            pause(lasts_s)
        finally:
            mend()
        done += 1
        pause(1 + 4 * (jobs > 1000))
    while not is_over():
        pause(0.5)
    refused = sum(bool(each.process.poll()) for each in clones)
    print(f"{done} faults. Of {len(clones)} duplicate agents, {refused} were refused.")
    return run


def main(
    jobs: int = 10_000,
    seed: int = 1,
    lease_s: int = 10,
    most_faults: int = 200,
    within_s: int = 1800,
):
    os.environ["GPUBROKER_WEB_PROCESSES"] = "2"
    with ExitStack() as undo:
        run = run_chaos(undo, jobs, seed, lease_s, most_faults, within_s)
        findings = run.findings()
        with psycopg.connect(run.database_url) as database:
            print(
                "Attempts:",
                dict(
                    database.execute(
                        "SELECT state, count(*) FROM jobs_attempt GROUP BY 1"
                    ).fetchall()
                ),
            )
    print("\n".join(findings) or f"The audit found nothing wrong with {len(run.accepted):,} jobs.")
    raise typer.Exit(bool(findings))


if __name__ == "__main__":
    typer.run(main)
