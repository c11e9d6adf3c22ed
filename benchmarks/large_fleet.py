"""A generated fleet and backlog of any size."""

import json
import random
from collections.abc import Iterator
from itertools import product
from typing import Any

import psycopg
import yaml

_CARDS = {
    "Tesla T4": 15360,
    "Tesla V100-SXM2-32GB": 32768,
    "NVIDIA A10": 23028,
    "NVIDIA L40S": 46068,
    "NVIDIA A100-SXM4-40GB": 40960,
    "NVIDIA A100-SXM4-80GB": 81920,
    "NVIDIA H100 80GB HBM3": 81559,
    "NVIDIA H200": 143771,
}
_DRIVERS = {"535.104.05": "12.2", "550.54.15": "12.4", "570.86.15": "12.8", "580.82.07": "13.0"}
NODES_PER_SITE = 24


def reports(site: int) -> list[dict[str, Any]]:
    """Three kinds of node, with 200 GPUs in all."""
    chance = random.Random(site)
    kinds = [(chance.choice(list(_CARDS)), chance.choice(list(_DRIVERS))) for _ in range(3)]
    found = []
    for node in range(NODES_PER_SITE):
        model, driver = kinds[node % 3]
        card = {
            "model": model,
            "vram_mib": _CARDS[model],
            "driver": driver,
            "cuda": _DRIVERS[driver],
        }
        gpus = [
            card | {"id": f"GPU-{site}-{node}-{i}", "used_mib": 4} for i in range(8 if node else 16)
        ]
        found.append({"node": f"n{node}", "cpus": 128, "memory_mib": 1_048_576, "gpus": gpus})
    return found


def inventories(nodes: int) -> dict[str, bytes]:
    """Files to import, with 8 GPUs on each node. Those named `one-` describe a single node."""
    labels = {"nvidia.com/gpu.product": "NVIDIA-L40S", "nvidia.com/gpu.count": "8"}
    capacity = {"cpu": "128", "memory": "1Ti", "nvidia.com/gpu": "8"}
    status = {"capacity": capacity, "allocatable": capacity}
    kubernetes = [
        {"kind": "Node", "metadata": {"name": f"n{i}", "labels": labels}, "status": status}
        for i in range(nodes)
    ]
    node_list = json.dumps({"kind": "List", "items": kubernetes})
    host = {"gres": "gpu:l40s:8", "state": ["IDLE"], "cpus": 128, "real_memory": 1_048_576}
    card = "<product_name>NVIDIA L40S</product_name><uuid>GPU-{}</uuid>"
    cards = "".join(f"<gpu>{card.format(i)}</gpu>" for i in range(8))
    amd = {"Card Series": "AMD Instinct MI210", "VRAM Total Memory (B)": f"{65520 << 20}"}
    files = {
        "kubernetes-json": node_list,
        "kubernetes-yaml": yaml.safe_dump(json.loads(node_list)),
        "slurm": json.dumps({"nodes": [{"name": f"n{i}"} | host for i in range(nodes)]}),
        "one-nvidia-xml": f"<nvidia_smi_log>{cards}</nvidia_smi_log>",
        "one-nvidia-csv": "uuid, name\n" + "".join(f"GPU-{i}, NVIDIA L40S\n" for i in range(8)),
        "one-rocm-smi": json.dumps({f"card{i}": amd for i in range(8)}),
    }
    return {name: text.encode() for name, text in files.items()}


def jobs(count: int, shapes: int, projects: list[str], seed: int) -> Iterator[dict[str, Any]]:
    everything = product(
        (1, 1, 1, 1, 2, 4, 8),
        (16, 24, 32, 40, 48, 80, 141),
        _DRIVERS.values(),
        _DRIVERS,
        (2, 4, 6, 8, 12),
    )
    kinds = random.Random(0).sample(sorted(set(everything)), shapes)
    chance = random.Random(seed)
    for index in chance.choices(
        range(shapes), [4 if kind[0] == 1 else 1 / kind[0] for kind in kinds], k=count
    ):
        gpus, vram, cuda, driver, cpus = kinds[index]
        yield {
            "command": ["python", "train.py"],
            "project": projects[index % len(projects)],
            "cpus": cpus * gpus,
            "walltime_s": 86_400,
            "gpu": {"count": gpus, "vram": f"{vram}GB", "cuda": cuda, "driver": driver},
        }


def add_finished_jobs(database_url: str, count: int) -> None:
    """Copies of the first attempt and its job, spread over the sites and the last 60 days."""
    with psycopg.connect(database_url, autocommit=True) as database:
        database.execute(
            """WITH ids AS MATERIALIZED (
                   SELECT nextval('jobs_job_id_seq') AS job,
                       nextval('jobs_attempt_id_seq') AS attempt,
                       1 + i %% (SELECT count(*) FROM sites_site) AS site,
                       now() - interval '60 days' * (1 - i / %(count)s::float)
                           - interval '1 hour' AS at
                   FROM generate_series(1, %(count)s) i
               ), jobs AS (
                   INSERT INTO jobs_job (id, project_id, submitter_id, name, priority, max_attempts,
                       retry_on_failure, request, requirement, state, attempt_id, site_id,
                       submitted_at, finished_at)
                   SELECT job, project_id, submitter_id, 'run-' || job, 0, 3, false, request,
                       requirement, 'succeeded', attempt, site, at, at + '1 hour'
                   FROM ids, (SELECT * FROM jobs_job ORDER BY id LIMIT 1) first
               ), attempts AS (
                   INSERT INTO jobs_attempt (id, job_id, project_id, site_id, model, micro_gpus,
                       candidates, state, assigned_at, started_at, ended_at, exit_code)
                   SELECT attempt, job, project_id, site, model, micro_gpus,
                       1, 'succeeded', at, at, at + '1 hour', 0
                   FROM ids, (SELECT * FROM jobs_attempt ORDER BY id LIMIT 1) first
               )
               INSERT INTO jobs_allocation (attempt_id, rank, job_id, site_id, node_name,
                   device_ids, class_ids, gpu_count, micro_gpus, cpu_milli, memory_mib, observed,
                   ended_at, exit_code)
               SELECT attempt, 0, job, site, node_name,
                   device_ids, class_ids, gpu_count, micro_gpus, 0, 0, 'succeeded',
                   at + '1 hour', 0
               FROM ids, (SELECT * FROM jobs_allocation ORDER BY id LIMIT 1) first""",
            {"count": count},
        )
        database.execute("VACUUM ANALYZE")
