import os
import subprocess
from itertools import count

import pytest

from broker.demo.fleet import Card, SimulatedNode, nvidia_xml
from gpubroker import Client
from tests.support.stack import GPUBROKER, clean_environment, eventually

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give jobs other accounts")

_numbers = count()
_H100 = Card("NVIDIA H100 80GB HBM3", 81559, "12.8", "570.86.15")


class Site:
    """A site of its own in the running stack, with a machine that has a stand-in `nvidia-smi`."""

    def __init__(self, live, directory, processes):
        self.live, self.name, self.directory = live, f"site-{next(_numbers)}", directory
        self.client = Client(live.url, live.token)
        live.site(self.name)
        self.token = live.post("tokens", {"site": self.name})["token"]
        self.shared, self.tools = directory / "shared", directory / "tools"
        self.tools.mkdir()
        self.shared.mkdir()
        self.shared.chmod(0o1777)
        self.describe(nvidia_xml(SimulatedNode(self.name, "n", _H100, 4), _H100))
        self.processes = processes

    def tool(self, name, script):
        (self.tools / "draft").write_text(f"#!/bin/sh\n{script}\n")
        (self.tools / "draft").chmod(0o755)
        (self.tools / "draft").replace(self.tools / name)

    def describe(self, xml, listing=""):
        (self.tools / "xml").write_text(xml)
        (self.tools / "listing").write_text(listing)
        self.tool(
            "nvidia-smi", f'cd {self.tools}; if [ "$1" = -L ]; then cat listing; else cat xml; fi'
        )

    def start(self, role, *options, url=None, stderr=None, **env):
        env = {
            "PATH": f"{self.tools}:{os.defpath}",
            "GPUBROKER_URL": url or self.live.url,
            "GPUBROKER_TOKEN": self.token,
        } | env
        command = [
            *GPUBROKER,
            role,
            f"--site={self.name}",
            f"--state-dir={self.directory}",
            "--trust-jobs",
            *options,
        ]
        self.processes.append(
            subprocess.Popen(command, env=clean_environment(**env), stderr=stderr)
        )
        return self.processes[-1]

    def agent(self, *options, containers=False, **env):
        # No test may reach a container engine that happens to be on this machine.
        flags = ["--cpus=16", "--containers" if containers else "--no-containers"]
        process = self.start("agent", *flags, *options, **env)
        eventually(self.nodes)
        return process

    def second(self, role, *options, copied, **env):
        """Another under the same name, as on a cloned machine. Returns how to wait for its end."""
        directory = self.directory / "clone"
        directory.mkdir()
        for each in self.directory.glob("*") if copied else ():
            if each not in (directory, self.shared, self.tools):
                subprocess.run(["cp", "-a", each, directory], check=True)
        options = (*options, f"--state-dir={directory}")
        process = self.start(role, *options, stderr=subprocess.PIPE, **env)
        return lambda: (process.communicate(timeout=60)[1].decode(), process.returncode)

    def nodes(self):
        return self.live.listed(f"sites/{self.name}/nodes")

    def submit(self, script, **job):
        return self.client.submit(["sh", "-c", script], **job).id

    def running(self, script="exec sleep 300", **job):
        """The job's id, once its script has begun."""
        job_id = self.submit(f"echo begun; {script}", **job)
        eventually(lambda: self.log(job_id))
        return job_id

    def run(self, script, **job):
        job_id = self.submit(script, **job)
        return self.client.wait(job_id, 60), self.log(job_id)

    def log(self, job_id):
        return b"".join(self.client.logs(job_id)).decode()

    def attempts(self, job_id):
        return [attempt["state"] for attempt in self.live.job(job_id)["attempts"]]

    def pids(self, how_many=1):
        """What jobs have appended to `pids` in the shared directory."""
        file = self.shared / "pids"
        eventually(lambda: file.exists() and len(file.read_text().split()) >= how_many)
        return [int(pid) for pid in file.read_text().split()]


@pytest.fixture
def site(live, node_directory):
    made = Site(live, *node_directory)
    with made.client:
        yield made
