"""Request and response bodies."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import Any

import msgspec
from django.conf import settings
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from gpubroker.decoding import check_value_count, decode_json, decode_text
from gpubroker.errors import InvalidInput, TooLarge

_MOST_JSON_BYTES = 64 << 20
_BLOCK_BYTES = 128 << 10  # the server keeps many times this much memory for each reading thread


def raw_body(request: Request, limit: int | None = None) -> bytes:
    limit = limit or settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if (length := int(request.META.get("CONTENT_LENGTH") or 0)) > limit:
        raise TooLarge(limit)
    if _is_chunked(request):
        data: bytes = request.META["wsgi.input"].read(limit + 1)  # Django would read nothing
    elif len(data := request._request.read()) < length:
        raise InvalidInput(f"the body was cut off after {len(data):,} of {length:,} bytes")
    _let_go_of_body(request)
    if _is_gzipped(request):
        try:
            data = gzip.GzipFile(fileobj=BytesIO(data)).read(limit + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidInput(f"the body is not whole gzip data: {error}") from None
    if len(data) > limit:
        raise TooLarge(limit)
    return data


def body_blocks(request: Request) -> Iterator[bytes]:
    """A body of any length, unless it is gzipped. Its content must show whether it was cut off."""
    if _is_gzipped(request):
        yield raw_body(request, _MOST_JSON_BYTES)
        return
    stream: Any = request.META["wsgi.input"] if _is_chunked(request) else request._request
    try:
        yield from iter(partial(stream.read, _BLOCK_BYTES), b"")
    except OSError as error:
        raise InvalidInput(f"the body was cut off: {error}") from None
    finally:
        _let_go_of_body(request)


def whole_text_body(request: Request) -> bytes:
    """The server does not say whether a stream of chunks was cut off, so its content must."""
    data = raw_body(request)
    if data and _is_chunked(request) and not (_is_gzipped(request) or _is_bracketed(data)):
        raise InvalidInput("this may have been cut off; send it with Content-Length, or gzipped")
    return data


def _let_go_of_body(request: Request) -> None:
    """A request is a reference cycle, so the server's buffer would outlive it for a while."""
    request.META["wsgi.input"] = request._request._stream = BytesIO()


def _is_bracketed(data: bytes) -> bool:
    """JSON and XML fail to parse when cut. A row of CSV may end in a bracket too, as in [N/A]."""
    padding = b"\0\t\n\r \xef\xbb\xbf\xfe\xff"  # with the bytes of byte-order marks
    return data[:256].lstrip(padding)[:1] + data[-256:].rstrip(padding)[-1:] in (
        b"{}",
        b"[]",
        b"<>",
    )


def _is_chunked(request: Request) -> bool:
    return "HTTP_TRANSFER_ENCODING" in request.META and not request.META.get("CONTENT_LENGTH")


def _is_gzipped(request: Request) -> bool:
    return bool(request.META.get("HTTP_CONTENT_ENCODING", "").lower() == "gzip")


def json_body(request: Request) -> Any:
    """JSON under any content type, so that a plain `curl -d` works."""
    if not (data := raw_body(request, min(_MOST_JSON_BYTES, settings.DATA_UPLOAD_MAX_MEMORY_SIZE))):
        raise InvalidInput("the request has no body; send JSON")
    check_value_count(data)
    return decode_json(decode_text(data))


class JsonRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: Any = None, context: Any = None) -> bytes:
        # Django's and the framework's messages are lazy or subclassed strings.
        return b"" if data is None else msgspec.json.encode(data, enc_hook=lambda text: f"{text}")


class AlwaysJson(BaseContentNegotiation):
    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type
