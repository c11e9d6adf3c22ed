"""A file store in S3: `s3://KEY:SECRET@BUCKET/PREFIX?endpoint=URL&region=NAME&direct=false`."""

import base64
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from storages.backends.s3 import S3Storage

from gpubroker.decoding import Strict, convert
from gpubroker.errors import InvalidInput, in_field
from jobs.files.store import LINKS_LAST_S, SERVED_BYTES, Store

_ASKED_AT_ONCE = 8


class _Options(Strict, frozen=True):
    endpoint: str | None = None
    region: str | None = None
    direct: bool = True


class BucketStore(Store):
    faults = (OSError, BotoCoreError, ClientError)

    def __init__(self, location: str) -> None:
        address = urlsplit(location)
        with in_field("GPUBROKER_FILE_STORE"):
            if "@" in location.partition(address.netloc)[2] or not address.hostname:
                raise InvalidInput("name a bucket, and write / ? # in its secret as %2F %3F %23")
            self._options = convert(dict(parse_qsl(address.query)), _Options, from_text=True)
        self._bucket, self._prefix = address.hostname, address.path.strip("/")
        login = {"access_key": address.username, "secret_key": address.password}
        bucket = S3Storage(
            **{name: unquote(value) for name, value in login.items() if value},
            bucket_name=self._bucket,
            location=self._prefix,
            endpoint_url=self._options.endpoint,
            region_name=self._options.region,
            client_config=Config(
                signature_version="s3v4",
                connect_timeout=3,
                read_timeout=20,
                retries={"total_max_attempts": 1},  # clients try again, and hold no thread of ours
                max_pool_connections=32,
            ),
            transfer_config=TransferConfig(multipart_threshold=1 << 30, use_threads=False),
        )
        # One client serves every thread. The storage would make a large one for each.
        self.storage, self._client = bucket, bucket.bucket.meta.client
        self._askers = ThreadPoolExecutor(_ASKED_AT_ONCE)

    def sizes(self, keys: Sequence[str]) -> list[int | None]:
        return list(self._askers.map(self.size, keys))

    def size(self, key: str) -> int | None:
        with self.answering():
            try:
                return int(self._client.head_object(**self._object(key))["ContentLength"])
            except ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                    return None
                raise

    def read(self, key: str) -> Iterator[bytes]:
        with (
            self.answering(),
            closing(self._client.get_object(**self._object(key))["Body"]) as body,
        ):
            yield from body.iter_chunks(SERVED_BYTES)

    def direct_link(
        self, method: str, key: str, digest: str, size: int
    ) -> tuple[str, dict[str, str]] | None:
        """The signature of a PUT covers its size and its digest."""
        if not self._options.direct:
            return None
        call, signed, headers = "get_object", self._object(key), {}
        if method == "PUT":
            checksum = base64.b64encode(bytes.fromhex(digest)).decode()
            call, headers = "put_object", {"x-amz-checksum-sha256": checksum}
            signed |= {"ContentLength": size, "ChecksumSHA256": checksum}
        with self.answering():
            return self._client.generate_presigned_url(call, signed, LINKS_LAST_S), headers

    def _object(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}/{key}".lstrip("/")}
