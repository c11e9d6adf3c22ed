"""A throwaway S3 service on loopback: SeaweedFS, from conda-forge."""

import json
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from broker.stack.processes import Child, wait_until
from broker.stack.programs import installed

BUCKET = "gpubroker"
_KEY, _SECRET = "key", "se/cret"
_SERVICES = ("master", "volume", "filer", "s3")


class Seaweed:
    def __init__(self, directory: Path) -> None:
        names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        with ExitStack() as probes:
            listeners = (
                probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names
            )
            ports = {
                name: each.getsockname()[1] for name, each in zip(names, listeners, strict=True)
            }
        login = {"accessKey": _KEY, "secretKey": _SECRET}
        identity = {"name": "broker", "credentials": [login], "actions": ["Admin", "Read", "Write"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "dir": directory,
            "ip": "127.0.0.1",
            "s3.config": directory / "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": directory / "s3.socket",
            "filer.localSocket": directory / "filer.socket",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 4096,
            "volume.max": 100,
        }
        weed = installed("seaweedfs-4", ["seaweedfs 4.*"], "SeaweedFS") / "weed"
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        log, options = directory / "log", {"cwd": directory}
        self.server = Child("SeaweedFS", command, log, {}, signal.SIGKILL, options)
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self.s3: Any = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=_KEY,
            aws_secret_access_key=_SECRET,
            region_name="us-east-1",
            config=Config(signature_version="s3v4", retries={"total_max_attempts": 1}),
        )

    def location(self, prefix: str) -> str:
        """For GPUBROKER_FILE_STORE."""
        login = f"{_KEY}:{_SECRET.replace('/', '%2F')}"
        return f"s3://{login}@{BUCKET}/{prefix}?endpoint={self.endpoint}&region=us-east-1"

    def takes_objects(self) -> bool:
        try:
            if not self.s3.list_buckets()["Buckets"]:
                self.s3.create_bucket(Bucket=BUCKET)
            self.s3.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
        except BotoCoreError, ClientError:
            return False
        return True


@contextmanager
def seaweed() -> Iterator[Seaweed]:
    with TemporaryDirectory(prefix="gpubroker-s3-", dir="/tmp") as directory:
        service = Seaweed(Path(directory))
        service.server.start()
        try:
            wait_until(service.takes_objects, [service.server])
            yield service
        finally:
            service.server.stop()
