"""Jobs that show what brokerage does with a mixed fleet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from broker.demo.fleet import Card, SimulatedNode, agent_for
from broker.stack.processes import Child, stop_together, wait_until
from gpubroker.cli.output import print_table, say
from gpubroker.client import Client
from gpubroker.protocol.jobs import Job

_SITES = {
    "sim-institute": {"gpu_capable": True, "gpu_only": True},
    "sim-campus": {"gpu_capable": True, "gpu_only": True},
    "sim-cpu-farm": {},
}
_NODES = [
    SimulatedNode(
        "sim-institute", "dgx-1", Card("NVIDIA H100 80GB HBM3", 81559, "12.8", "570.86.15"), 8
    ),
    SimulatedNode(
        "sim-institute", "hgx-1", Card("NVIDIA A100-SXM4-40GB", 40960, "12.4", "550.54.15"), 4
    ),
    SimulatedNode("sim-campus", "lab-1", Card("Tesla T4", 15360, "12.2", "535.104.05"), 2),
    SimulatedNode(
        "sim-campus", "lab-2", Card("Tesla V100-PCIE-32GB", 32768, "13.0", "580.82.07"), 2
    ),
    SimulatedNode("sim-cpu-farm", "rack-1"),
]
_LATECOMER = SimulatedNode(
    "sim-campus", "lab-3", Card("NVIDIA H200", 143771, "13.0", "580.82.07"), 2
)

_JOBS: dict[str, dict[str, Any]] = {
    "pretrain": {"gpu": {"count": 8, "vram": "80GB"}},
    "finetune": {"gpu": {"count": 2}, "architecture": "#&nvidia:uarch=Ampere:cuda>=12.0"},
    "serve-a": {"gpu": {"models": ["T4"], "share_mib": 6000}},
    "serve-b": {"gpu": {"models": ["T4"], "share_mib": 6000}},
    "ranked": {"gpu": [{"models": ["H100"]}, {"models": ["V100"], "count": 2}]},
    "preprocess": {"cpus": 16},
    "evaluate": {"instance_type": "DGX-CLOUD.GPU.H100_1x"},
    "cuda-13": {"gpu": {"cuda": "13"}},
    "huge": {"gpu": {"vram": "141GB"}},
}
_COMMAND = ["sh", "-c", 'sleep 2; echo "CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"']


@contextmanager
def run_demo(url: str, token: str) -> Iterator[None]:
    """The agents go on running until this is left."""
    with ExitStack() as undo:
        client = undo.enter_context(Client(url, token))
        directory = Path(
            undo.enter_context(TemporaryDirectory(prefix="gpubroker-nodes-", dir="/tmp"))
        )
        directory.chmod(0o711)  # as root, jobs run under other accounts
        agents: list[Child] = []
        undo.callback(stop_together, agents)

        def start(*nodes: SimulatedNode) -> None:
            for node in nodes:
                site_token = client.call("POST", "tokens", {"site": node.site})["token"]
                agents.append(agent_for(node, url, site_token, directory))
                agents[-1].start()
            wait_until(lambda: _node_count(client) == len(agents), agents)

        for name, settings in _SITES.items():
            client.call("POST", "sites", {"name": name, **settings})
        start(*_NODES)
        _show_fleet(client)
        ids = client.submit_many(
            {"name": name, "command": _COMMAND, "walltime_s": 300, **fields}
            for name, fields in _JOBS.items()
        )
        wait_until(lambda: client.job(ids[0]).state != "pending", agents)
        _show_placements(client, list(client.jobs())[::-1])
        say(f"\nNow {_LATECOMER.name} joins with two simulated H200s, and every job runs:\n")
        start(_LATECOMER)
        _show_results(client, [client.wait(job_id, timeout_s=120) for job_id in ids])
        yield


def _node_count(client: Client) -> int:
    return sum(len(list(client.pages(f"sites/{site}/nodes"))) for site in _SITES)


def _show_fleet(client: Client) -> None:
    say("A simulated fleet, with a real agent for each node:\n")
    rows = sorted(client.pages("gpu-summary"), key=lambda row: (row["site"], row["model"]))
    fields = ("site", "gpus", "model", "cuda", "driver")
    print_table(
        ["Site", "GPUs", "Model", "CUDA", "Driver"], ([row[f] for f in fields] for row in rows)
    )


def _show_placements(client: Client, jobs: list[Job]) -> None:
    say("\nWhere each job went, or why it waits:\n")
    print_table(
        ["Job", "Asks for", "State", "Where, or why not"],
        ([j.name, j.asks_for, j.state, j.assignment or client.explain(j.id).summary] for j in jobs),
    )


def _show_results(client: Client, jobs: list[Job]) -> None:
    def printed(job: Job) -> str:
        text = b"".join(client.logs(job.id)).decode().strip()
        return text if len(text) < 60 else text[:57] + "..."

    print_table(
        ["Job", "State", "Where", "It printed"],
        ([j.name, j.state, j.assignment, printed(j)] for j in jobs),
    )
