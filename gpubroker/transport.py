"""HTTP to the broker: its errors, its pages, and retries where they are safe."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, Self

import httpx
import msgspec

from gpubroker import config
from gpubroker.errors import BrokerError, Unreachable

_PAUSES_S = (0.2, 0.5, 1, 2, 4)
_NOT_NOW = (429, 502, 503, 504)


class Transport:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout_s: float = 120,
        retry: bool = True,
    ) -> None:
        login = config.find(url, token)
        self.url = login.url
        if not self.url.startswith(("http://", "https://")):
            raise BrokerError(
                f"the broker's address must start with https:// or http://, not {self.url!r}", 400
            )
        if not (login.token.isascii() and login.token.isprintable()):
            raise BrokerError("the token holds characters that no token has", 401)
        self._pauses_s = _PAUSES_S if retry else ()
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers={"Authorization": f"Bearer {login.token}"},
            timeout=httpx.Timeout(timeout_s, connect=5),
            verify=self.url.startswith("https"),  # loading the certificates takes 0.1 s
        )
        self.headers = self._http.headers  # sent with every request

    @property
    def is_private(self) -> bool:
        """Whether nobody on the way can read or change what is said."""
        url = httpx.URL(self.url)
        with suppress(ValueError):
            return url.scheme == "https" or ip_address(url.host).is_loopback
        return url.host == "localhost"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        """Any endpoint under /api/v1, as JSON. It takes the options of `send`."""
        try:
            content = None if body is None else msgspec.json.encode(body)
        except UnicodeError:
            raise BrokerError("some of the text is not UTF-8", 400) from None
        answer = self.send(method, path, content, **options).content
        try:
            return msgspec.json.decode(answer) if answer else None
        except msgspec.DecodeError:
            raise BrokerError(f"{self.url} does not answer like a gpubroker") from None

    def pages(self, path: str, **query: Any) -> Iterator[Any]:
        """Every item of a list, fetched as it is needed."""
        query.setdefault("limit", 1000)
        while True:
            page = self.call("GET", path, query=query)
            yield from page["results"]
            if not page["next"]:
                return
            query["cursor"] = httpx.URL(page["next"]).params["cursor"]

    def send(
        self,
        method: str,
        path: str,
        content: bytes | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = False,
    ) -> httpx.Response:
        """A POST is sent again after a lost answer only if it is `repeatable`."""
        params = {name: value for name, value in (query or {}).items() if value is not None}
        request = self._http.build_request(
            method, path, content=content, params=params, headers=headers
        )
        for pause_s in self._pauses_s if repeatable or method != "POST" else ():
            try:
                return self._send_once(request)
            except Unreachable:
                time.sleep(pause_s)
        return self._send_once(request)

    def _send_once(self, request: httpx.Request) -> httpx.Response:
        try:
            response = self._http.send(request)
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach {self.url}: {error or type(error).__name__}") from None
        if response.is_success:
            return response
        raise refusal_in(response.content, response.status_code, response.reason_phrase, self.url)


def refusal_in(body: bytes, status: int, reason: str | None, host: str) -> BrokerError:
    try:
        cause = msgspec.json.decode(body)["error"]
        message, field = cause["message"], cause["field"]
    except ValueError, KeyError, TypeError, msgspec.DecodeError:
        message, field = f"{host} answered {status} {reason}", None
    return (Unreachable if status in _NOT_NOW else BrokerError)(message, status, field)
