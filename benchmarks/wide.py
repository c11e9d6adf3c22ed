"""Times every endpoint, admin page, command and periodic task, on a fleet of any size."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import count, islice
from statistics import median

import httpx
import msgspec
import psutil
import psycopg
import typer
lazy import django

from benchmarks import harness, large_fleet
from benchmarks.stack import Connection, fresh_broker
from broker.stack.local import LocalStack
lazy from broker import tasks
lazy from broker.brokerage.passes import run_pass

_PROJECTS = [f"project-{i}" for i in range(20)]
_sessions: dict[tuple[str, str], str] = {}  # by site and node


def main(sites: int = 500, hold: bool = False) -> None:
    """Each site brings 24 nodes, 200 GPUs, 400 waiting jobs in 4 shapes, and 2,000 finished ones.

    With --hold the stack stays up afterwards, to be looked at.
    """
    os.environ.setdefault("GPUBROKER_HOLD_AFTER_S", "30")  # so that holds are part of every figure
    with fresh_broker() as (stack, _):
        api = Connection(stack)
        _build(stack, api, sites)
        _endpoints(api, sites)
        _agents(stack, api, sites)
        _admin(stack, api)
        _commands(stack)
        _imports(api, sites)
        for role in ("worker", "web"):
            parent = psutil.Process(stack.children[role].process.pid)
            largest = max(each.memory_info().rss for each in [parent, *parent.children()])
            _show(f"memory of a {role} process", largest / 2**20, "MiB")
        _tasks(stack, api)
        if hold:
            input(f"{stack.url} is up, with its data in {stack.data_dir}. Enter stops it.")


def _show(name: str, figure: float, unit: str) -> None:
    print(f"{figure:10,.1f} {unit:6} {name}", flush=True)


def _time(name: str, action: Callable[[], object], warm_ups: int = 1, runs: int = 9) -> None:
    taken = []
    for _ in range(warm_ups + runs):
        began = time.perf_counter()
        action()
        taken.append((time.perf_counter() - began) * 1000)
    _show(f"{name} (first {taken[0]:,.0f})", median(taken[warm_ups:]), "ms")


def _build(stack: LocalStack, api: Connection, sites: int) -> None:
    def submit(how_many: int, seed: int) -> None:
        jobs = large_fleet.jobs(how_many, min(4 * sites, 2000), _PROJECTS, seed)
        while batch := list(islice(jobs, 10_000)):
            api.call("POST", "jobs", batch)

    for name in _PROJECTS:
        api.call("POST", "projects", {"name": name})
    settings = {"gpu_capable": True, "report_ttl_s": 86_400, "lease_s": 86_400}
    for site in range(sites):
        api.call("POST", "sites", {"name": f"s{site}", **settings})
    began = time.perf_counter()
    for site in range(sites):
        api.call("POST", f"sites/s{site}/reports", large_fleet.reports(site))
    _show("first reports", sites * large_fleet.NODES_PER_SITE / (time.perf_counter() - began), "/s")
    api.time_to_placement({"command": ["true"], "gpu": {}})
    large_fleet.add_finished_jobs(stack.env["DATABASE_URL"], 2000 * sites)

    # With no quota nothing is placed, so that placing can be timed apart from submitting.
    for name in _PROJECTS:
        api.call("PATCH", f"projects/{name}", {"max_gpus": 0})
    submit(530 * sites, seed=1)
    api.time_to_placement({"command": ["true"]})
    began = time.perf_counter()
    for name in _PROJECTS:
        api.call("PATCH", f"projects/{name}", {"max_gpus": None})
    placed, drain_s = api.drain(began, quiet_s=5)
    _show(f"a placement, over {placed:,}", drain_s / placed * 1e6, "µs")
    _show("jobs left waiting", api.call("GET", "jobs/counts")["pending"], "")
    # Every waiting job asks for CUDA, so these GPUs stay free.
    api.call("POST", "sites/s0/reports", {"node": "amd", "gpus": [{"model": "MI210"}] * 16})
    fitting = {"command": ["true"], "gpu": {"vram": "16GB"}}
    _time("a new GPU job that fits, to placement", partial(api.time_to_placement, fitting))


def _endpoints(api: Connection, sites: int) -> None:
    waiting = api.call("GET", "jobs?state=pending&limit=1")["results"][0]["id"]
    unseen = (
        {"cpus": 8, "gpu": {"count": 2, "vram": f"{gb}GB", "cuda": "12.4"}} for gb in count(30)
    )
    _time("POST match, each of a new shape", lambda: api.call("POST", "match", next(unseen)))
    paths = [
        f"jobs/{waiting}/explain",
        "jobs/1/explain",
        f"jobs/{waiting}",
        "jobs/counts",
        "jobs",
        "jobs?limit=1000",
    ]
    paths += [
        "jobs?state=running",
        "jobs?state=succeeded&site=s1",
        "jobs?project=project-3&state=assigned",
    ]
    paths += [
        "jobs?submitter=nobody",
        "jobs?flagged=true",
        "sites",
        "sites?limit=1000",
        "sites/s1/nodes",
    ]
    paths += [
        "gpu-summary",
        "gpu-summary?limit=1000",
        "gpu-summary?site=s1",
        "projects",
        "tokens",
        "usage",
    ]
    for path in paths:
        _time(f"GET {path}", partial(api.send, "GET", path))

    def explain_after_a_change() -> None:
        report = large_fleet.reports(0)[1]
        api.call("POST", "sites/s0/reports", report | {"cpus": random.randint(129, 999)})
        api.send("GET", f"jobs/{waiting}/explain")

    _time("a changed report, then explain", explain_after_a_change)


def _agents(stack: LocalStack, api: Connection, sites: int) -> None:
    def sender() -> Callable[[tuple[str, bytes, str]], object]:
        connection = Connection(stack)
        return lambda request: connection.send("POST", *request)

    some = range(min(sites, 100))
    syncs = []
    for site in some:
        for node in range(large_fleet.NODES_PER_SITE):
            body = {"node": f"n{node}", "attempts": []}
            agent = {"node": f"n{node}", "credential": "c" * 32, "instance": "benchmark"}
            session = api.call("POST", f"sites/s{site}/session", agent)["session"]
            _sessions[f"s{site}", f"n{node}"] = session
            starts = api.call("POST", f"sites/s{site}/sync", body, session)["start"]
            body["attempts"] = [{"id": start["attempt"], "state": "running"} for start in starts]
            syncs.append((f"sites/s{site}/sync", msgspec.json.encode(body), session))
    _show("syncs that start their jobs", harness.submit_rate(syncs, sender), "/s")
    _age_leases(stack, of_three=3)
    _show("syncs that renew leases", harness.submit_rate(syncs, sender), "/s")
    reports = [
        (f"sites/s{s}/reports", msgspec.json.encode(r), _sessions[f"s{s}", r["node"]])
        for s in some
        for r in large_fleet.reports(s)
    ]
    _show("unchanged reports", harness.submit_rate(reports, sender), "/s")

    before = _rows_and_mib(stack)
    mixed = [*syncs, *syncs, *random.sample(reports, len(syncs) // 5)]
    random.shuffle(mixed)
    _age_leases(stack, of_three=2)  # at one sync in 30 seconds, up to every third stores its lease
    _show("ten syncs to each report, together", harness.submit_rate(mixed, sender), "/s")
    harness.submit_rate(reports * 2, sender)
    for unit, old, new in zip(("rows", "MiB"), before, _rows_and_mib(stack), strict=True):
        _show(f"growth over {2 * len(reports):,} more unchanged reports", new - old, unit)


def _age_leases(stack: LocalStack, of_three: int) -> None:
    with psycopg.connect(stack.env["DATABASE_URL"]) as database:
        database.execute(
            """UPDATE jobs_allocation SET lease_expires_at = lease_expires_at - interval '2 minutes'
               WHERE ended_at IS NULL AND observed = 'running' AND node_id %% 3 < %s""",
            [of_three],
        )


def _rows_and_mib(stack: LocalStack) -> tuple[int, float]:
    tables = ["sites_node", "sites_gpu", "sites_report", "sites_snapshot"]
    rows = " + ".join(f"(SELECT count(*) FROM {table})" for table in tables)
    size = " + ".join(f"pg_total_relation_size('{table}')" for table in tables)
    with psycopg.connect(stack.env["DATABASE_URL"]) as database:
        [(how_many, size_bytes)] = database.execute(f"SELECT {rows}, {size}")
    return how_many, size_bytes / 2**20


def _imports(api: Connection, sites: int) -> None:
    for name, body in large_fleet.inventories(nodes=2 * sites).items():
        api.call("POST", "sites", {"name": name})
        path = f"sites/{name}/imports" + "?node=n1" * name.startswith("one-")
        _time(f"import {name}", partial(api.send, "POST", path, body), runs=3)


def _admin(stack: LocalStack, api: Connection) -> None:
    waiting = api.call("GET", "jobs?state=pending&limit=1")["results"][0]["id"]
    with httpx.Client(base_url=stack.url, timeout=120, trust_env=False) as browser:
        browser.get("/admin/login/")
        password = (stack.data_dir / "admin.password").read_text().strip()
        login = {
            "username": "admin",
            "password": password,
            "csrfmiddlewaretoken": browser.cookies["csrftoken"],
        }
        browser.post("/admin/login/", data=login)
        pages = [
            "",
            "sites/site/",
            "sites/site/1/change/",
            "sites/node/",
            "sites/node/?q=n7",
            "sites/node/?problem=silent",
        ]
        pages += [
            "sites/node/1/change/",
            "sites/gpu/",
            "sites/gpu/?q=GPU-7-",
            "jobs/job/",
            "jobs/job/?q=nothing",
        ]
        pages += [
            "jobs/job/?state__exact=running&site=2",
            f"jobs/job/{waiting}/change/",
            "broker/token/",
            "core/entry/",
        ]
        pages += ["match/?count=2&vram=40GB&project=default", "jobs/project/", "auth/user/"]
        for page in pages:
            _time(
                f"/admin/{page}", lambda page=page: browser.get(f"/admin/{page}").raise_for_status()
            )
        headers = {"Authorization": f"Bearer {stack.admin_token}"}
        _time("/metrics", lambda: browser.get("/metrics", headers=headers).raise_for_status())


def _commands(stack: LocalStack) -> None:
    env = os.environ | {"GPUBROKER_URL": stack.url, "GPUBROKER_TOKEN": stack.admin_token}
    for command in ("--help", "show 1", "jobs", "gpus", "sites", "nodes --site s1", "submit true"):
        argv = [sys.executable, "-m", "gpubroker", *command.split()]
        _time(
            f"gpubroker {command}",
            partial(subprocess.run, argv, env=env, capture_output=True, check=True),
            runs=3,
        )


def _tasks(stack: LocalStack, api: Connection) -> None:
    """In this process, with the stack's own worker stopped."""
    stack.children["worker"].stop()
    os.environ.update(
        stack.env, DJANGO_SETTINGS_MODULE="broker.settings", GPUBROKER_LOG_LEVEL="ERROR"
    )
    django.setup()
    _time("a pass in which nothing can move", run_pass, warm_ups=2)
    taken = []
    for _ in range(5):
        time.sleep(1.1)
        began = time.perf_counter()
        tasks.tick()
        taken.append((time.perf_counter() - began) * 1000)
    _show("tick: leases, holds and a pass", median(taken), "ms")
    _time("tidy", tasks.tidy)
    _time("prune", tasks.prune)
    running = iter(api.call("GET", "jobs?state=running")["results"])

    def end_one() -> None:
        placed = next(running)["assignment"]
        update = {
            "node": placed["node"],
            "attempts": [{"id": placed["attempt"], "state": "succeeded"}],
        }
        api.call(
            "POST",
            f"sites/{placed['site']}/sync",
            update,
            _sessions[placed["site"], placed["node"]],
        )
        run_pass()

    _time("a job ends, and the pass that follows", end_one, runs=15)


if __name__ == "__main__":
    typer.run(main)
