"""Fetches a job's outputs and throws them away, as a client on another machine seems to.

python -m benchmarks.discard JOB
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from gpubroker import Client
from gpubroker.files.directory import Directory
from gpubroker.files.receiving import Download
from gpubroker.files.remote import Remote
from gpubroker.protocol.files import Manifest


class Nowhere(Directory):
    def prepare_drafts(self, set_id: int) -> bool:
        return False

    def open_all(self, names: Sequence[str], flags: int) -> list[int | OSError]:
        return [os.open(os.devnull, flags) for _ in names]

    def publish(self, set_id: int, files: object) -> None:
        pass


if __name__ == "__main__":
    remote = Remote(client := Client())
    set_id = client.call("GET", f"jobs/{sys.argv[1]}/results")["id"]
    manifest = remote.call(Manifest, "GET", f"{set_id}/manifest")
    Download(remote, set_id, manifest, Nowhere(Path())).write_to()
