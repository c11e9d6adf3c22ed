"""Follows the broker's signed links. One may lead to another host, so it never gets the token.

This uses urllib3, which moves bytes with half the processor time that httpx takes.
"""

import urllib.request
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import unquote

import httpx
import urllib3

from gpubroker.errors import Unreachable
from gpubroker.protocol.files import BLOCK_BYTES
from gpubroker.transport import refusal_in

_TIMEOUT = urllib3.Timeout(connect=5, read=60)
_MOST_ERROR_BYTES = 10_000


@contextmanager
def following(
    method: str, url: str, content: Iterable[bytes] | None, headers: Mapping[str, str]
) -> Iterator[Iterator[bytes]]:
    """The body of the answer."""
    parts = urllib3.util.parse_url(url)
    host = f"{parts.scheme}://{parts.netloc}"
    try:
        answer = _pool(f"{parts.scheme}", f"{parts.netloc}").urlopen(
            method, url, body=content, headers=headers, redirect=False, preload_content=False
        )
        try:
            if answer.status >= 300:
                raise refusal_in(answer.read(_MOST_ERROR_BYTES), answer.status, answer.reason, host)
            yield answer.stream(BLOCK_BYTES, decode_content=False)
        finally:
            answer.close()  # which spares the connection if the answer was read to its end
            answer.release_conn()
    except urllib3.exceptions.HTTPError as error:
        cause = error.__cause__ or error.__context__ or type(error).__name__
        raise Unreachable(f"cannot reach {host}: {cause}") from None


@cache
def _pool(scheme: str, address: str) -> urllib3.PoolManager:
    """With the same proxy and certificates as calls to the API."""
    options: dict[str, Any] = {"retries": False, "timeout": _TIMEOUT, "maxsize": 16}
    if scheme == "https":
        options["ssl_context"] = httpx.create_ssl_context()
    proxies = {} if urllib.request.proxy_bypass(address) else urllib.request.getproxies()
    if not (proxy := proxies.get(scheme) or proxies.get("all")):
        return urllib3.PoolManager(**options)
    parts = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=parts.auth and unquote(parts.auth))
    return urllib3.ProxyManager(parts.url, proxy_headers=login, **options)
