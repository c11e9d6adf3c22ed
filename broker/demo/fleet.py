"""Simulated nodes: a real agent each, whose `nvidia-smi` describes GPUs that are not there."""

import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from broker.stack.processes import Child


class Card(NamedTuple):
    model: str
    vram_mib: int
    cuda: str
    driver: str


class SimulatedNode(NamedTuple):
    site: str
    name: str
    card: Card | None = None
    gpus: int = 0


def agent_for(node: SimulatedNode, url: str, token: str, directory: Path) -> Child:
    tools = directory / f"{node.name}-tools"
    tools.mkdir()
    if node.card:
        tool = tools / "nvidia-smi"
        tool.write_text(f"#!/bin/sh\necho {shlex.quote(nvidia_xml(node, node.card))}\n")
        tool.chmod(0o755)
    options = [f"--site={node.site}", f"--node={node.name}", f"--state-dir={directory}"]
    options += ["--cpus=64", "--memory-mib=524288", "--trust-jobs", "--no-containers"]
    env = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    env |= {"PATH": f"{tools}:{os.defpath}", "GPUBROKER_URL": url, "GPUBROKER_TOKEN": token}
    if not node.card:
        env["CUDA_VISIBLE_DEVICES"] = ""  # this machine's real GPUs stay out of it
    env["ROCR_VISIBLE_DEVICES"] = ""
    command = [sys.executable, "-P", "-m", "gpubroker", "agent", *options]
    return Child(node.name, command, tools / "agent.log", env)


def nvidia_xml(node: SimulatedNode, card: Card) -> str:
    gpus = "".join(
        f"<gpu><product_name>{card.model}</product_name><uuid>GPU-sim-{node.name}-{i}</uuid>"
        f"<fb_memory_usage><total>{card.vram_mib} MiB</total></fb_memory_usage></gpu>"
        for i in range(node.gpus)
    )
    versions = (
        f"<driver_version>{card.driver}</driver_version><cuda_version>{card.cuda}</cuda_version>"
    )
    return f"<nvidia_smi_log>{versions}{gpus}</nvidia_smi_log>"
