"""The calls in which files' bytes pass through a web process."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import chain

from django.conf import settings
from django.http import Http404, HttpResponseBase, StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import body_blocks
from core.api.schema import documented
from core.api.views import Endpoint
from gpubroker.errors import InvalidInput, NoRoom, NotYet
from gpubroker.protocol.files import size_in_words
from jobs.files import sets, zips
from jobs.files.links import permit_in
from jobs.files.manifests import checked_blocks, manifest_of
from jobs.files.store import store
from jobs.models import FileSet, Piece

RAW = {"application/octet-stream": OpenApiTypes.BINARY}

_SMALL_BYTES = 256 << 10
_MOST_LISTING_BYTES = 64 << 20
# A transfer keeps its thread for as long as the network takes, so half are kept for other calls.
_free_threads = threading.Semaphore(max(settings.WEB_THREADS // 2, 1))


class PieceEndpoint(Endpoint[Piece]):
    """Follows a link that `/files` gave. The link is its own authority, so no token is needed."""

    authentication_classes = permission_classes = ()
    queryset = Piece.objects.none()
    lookup_field = "link"

    @documented(gives_raw="application/octet-stream")
    def retrieve(self, request: Request, link: str) -> HttpResponseBase:
        piece = permit_in("GET", link)
        if store().size(piece.key) != piece.size:
            raise Http404(f"the file store no longer has the piece {piece.digest}")
        response = _streamed(store().read(piece.key), piece.size, "application/octet-stream")
        response["Content-Length"] = piece.size
        return response

    @documented(request=RAW, status=204)
    def update(self, request: Request, link: str) -> Response:
        piece = permit_in("PUT", link)
        if _length_of(request) != piece.size or "Content-Encoding" in request.headers:
            raise InvalidInput(
                f"send the piece's {piece.size:,} bytes as they are", "Content-Length"
            )
        with _a_thread_for(piece.size):
            store().write(piece.key, piece.digest, body_blocks(request))
        return Response(status=204)


def as_zip(file_set: FileSet) -> HttpResponseBase:
    manifest = manifest_of(file_set)
    pieces = {piece.digest: piece for piece in file_set.pieces.all()}
    content = chain.from_iterable(checked_blocks(pieces[each.digest]) for each in manifest.pieces)
    return _streamed(zips.zipped(manifest.files, content), file_set.size, "application/zip")


def store_zip(request: Request, new: FileSet) -> FileSet:
    """Store the body as this unsaved set. An upload is known by the archive's digest."""
    length, quota = _length_of(request), new.project.quota_bytes

    def check(size: int) -> None:
        store().check_free()
        if quota is not None and size > quota + _MOST_LISTING_BYTES:
            raise NoRoom(
                f"the archive is larger than the storage quota of {new.project}, "
                f"which is {size_in_words(quota)}"
            )

    check(length or 0)
    with _a_thread_for(length), store().answering(), store().draft() as spooled:
        digest = hashlib.sha256()
        for block in body_blocks(request):
            check(spooled.tell() + len(block))
            digest.update(block)
            spooled.write(block)
        spooled.flush()
        new.digest = digest.hexdigest()
        with zips.ArchiveFile(spooled.name) as file:
            check((archive := zips.Archive(file)).size)
            file_set = sets.offer(new, manifest := archive.manifest())
            keys = {piece.digest: piece.key for piece in file_set.pieces.all()}
            for piece, (size, blocks) in zip(manifest.pieces, archive.pieces(), strict=True):
                if store().size(keys[piece.digest]) != size:
                    store().write(keys[piece.digest], piece.digest, blocks)
    if not sets.confirm(file_set).is_stored:
        raise NotYet("the file store does not have what was sent to it")
    return file_set


def _length_of(request: Request) -> int | None:
    return int(length) if (length := request.META.get("CONTENT_LENGTH")) else None


def _a_thread_for(size: int | None) -> AbstractContextManager[None]:
    return nullcontext() if size is not None and size <= _SMALL_BYTES else _a_thread()


@contextmanager
def _a_thread() -> Iterator[None]:
    if not _free_threads.acquire(blocking=False):
        raise NotYet("this web server is moving as many files as it can; try again in a moment")
    try:
        yield
    finally:
        _free_threads.release()


class _Closing:
    """Django closes a response's content when it has been sent, or the client has gone."""

    def __init__(self, blocks: Iterator[bytes], cleanup: ExitStack) -> None:
        self._blocks, self.close = blocks, cleanup.close

    def __iter__(self) -> Iterator[bytes]:
        return self._blocks


def _streamed(blocks: Iterator[bytes], size: int, content_type: str) -> HttpResponseBase:
    with ExitStack() as cleanup:
        cleanup.enter_context(_a_thread_for(size))
        first = next(blocks, b"")  # so that an early fault is still answered as an error
        content = _Closing(chain([first], blocks), cleanup.pop_all())
    return StreamingHttpResponse(content, content_type)
