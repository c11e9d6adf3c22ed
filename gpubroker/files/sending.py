"""Sends files: describe them, offer the description, and send the pieces that the store lacks."""

import base64
import hashlib
import os
from collections.abc import Sequence
from functools import partial

from gpubroker.errors import BrokerError, InvalidInput, Refusal, Unreachable
from gpubroker.files.directory import Directory
from gpubroker.files.layout import piece_sizes, spans_by_piece
from gpubroker.files.remote import Remote
from gpubroker.files.source import Source
from gpubroker.protocol.files import (
    MOST_PIECES,
    PIECE_BYTES,
    File,
    Link,
    Manifest,
    Piece,
    Room,
    Transfer,
    size_in_words,
)
from gpubroker.protocol.sync import as_line
lazy from gpubroker.files.selection import Selection

_QUICK_TO_READ_BYTES = 256 << 20
_MOST_READING_THREADS = 4


class EarlierFilesGone(Refusal):
    pass


def upload(remote: Remote, chosen: Selection, project: str | None) -> str:
    """Returns the upload's id."""
    with Source(Directory(chosen.root), chosen.names) as source:
        for name, why in source.unreadable.items():
            raise InvalidInput(f"{name}, in {chosen.path}, cannot be sent: {why}; exclude it")
        manifest = describe(remote, source, source.files, project=project)
        label = as_line(chosen.path.resolve().name)
        return send(remote, source, manifest, project=project, name=label).upload or ""


def describe(remote: Remote, source: Source, files: Sequence[File], **query: object) -> Manifest:
    """What can never be stored is refused before it is read."""
    if (size := sum(file.size for file in files)) > _QUICK_TO_READ_BYTES:
        quota = remote.call(Room, "GET", "room", **query).quota_bytes
        if quota is not None and size > quota:
            raise _too_large(size, f"the project's storage quota of {size_in_words(quota)}")
        if size > (most := MOST_PIECES * PIECE_BYTES):
            raise _too_large(size, f"the limit of {size_in_words(most)}")
    sizes = list(piece_sizes(files))
    spans, pieces = list(spans_by_piece(files, sizes)), dict[int, Piece]()

    def read(position: int) -> None:
        digest = hashlib.sha256()
        for block in source.blocks(files, spans[position]):
            digest.update(block)
        pieces[position] = Piece(digest.hexdigest(), sizes[position])
        remote.advance(sizes[position])

    remote.begin("Reading", size)
    remote.in_parallel(read, range(len(sizes)), min(os.cpu_count() or 1, _MOST_READING_THREADS))
    return Manifest(list(files), [pieces[position] for position in range(len(sizes))])


def send(
    remote: Remote,
    source: Source,
    manifest: Manifest,
    earlier: Manifest | None = None,
    **query: object,
) -> Transfer:
    """`earlier` describes stored files, which the new set holds too."""
    layout = spans_by_piece(manifest.files, (piece.size for piece in manifest.pieces))
    spans = {piece.digest: each for piece, each in zip(manifest.pieces, layout, strict=True)}

    def put(link: Link) -> None:
        blocks = partial(source.blocks, manifest.files, spans[link.digest])
        size = sum(span.size for span in spans[link.digest])
        headers = {"Content-Length": f"{size}"}
        if link.is_direct:  # some stores check no other digest
            md5 = hashlib.md5(usedforsecurity=False)
            for block in blocks():
                md5.update(block)
            headers["Content-MD5"] = base64.b64encode(md5.digest()).decode()
        with remote.following("PUT", link, blocks(), headers) as answer:
            b"".join(answer)  # or the connection could not be used again
        if link.digest not in sent:
            sent.add(link.digest)
            remote.advance(size)

    def offer_and_send() -> Transfer:
        transfer = remote.call(Transfer, "POST", "", manifest.after(earlier), **query)
        while not transfer.is_stored:
            asked_for = {link.digest for link in transfer.missing}
            if earlier and not asked_for <= spans.keys():
                raise EarlierFilesGone("some of the files that were sent before are gone")
            remote.move_each(put, [link for link in transfer.missing if link.digest in spans])
            transfer = remote.call(Transfer, "POST", f"{transfer.id}/confirm")
            if any(link.digest in asked_for for link in transfer.missing):
                raise Unreachable("the file store does not have what was sent to it")
        return transfer

    sent: set[str] = set()
    remote.begin("Sending", manifest.size)
    transfer = remote.persist(offer_and_send)
    remote.advance(manifest.size)
    return transfer


def _too_large(size: int, limit: str) -> BrokerError:
    return BrokerError(f"the files take {size_in_words(size)}, which is more than {limit}", 413)
