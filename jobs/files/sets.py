"""A file set is offered, filled piece by piece, confirmed and, in the end, removed."""

import hashlib
from collections.abc import Collection
from datetime import timedelta
from math import inf

import msgspec
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from core import sql
from gpubroker.errors import Conflict, InvalidInput
from gpubroker.protocol.files import LINKS_AT_ONCE, Link, Manifest, Transfer
from jobs.files import manifests, quota
from jobs.files.links import link_to
from jobs.files.store import store
from jobs.models import Discarded, FileSet, FileSetQuerySet, Piece, Storage

Kind = FileSet.Kind

_READ_FOR = timedelta(minutes=30)


def offer(new: FileSet, manifest: Manifest) -> FileSet:
    """Book room for a set. `new` is unsaved, and says whose it is. Offering again is harmless."""
    manifests.check(manifest)
    encoded = msgspec.json.encode(manifest)
    own_digest = hashlib.sha256(encoded).hexdigest()
    sizes = {piece.digest: piece.size for piece in manifest.pieces} | {own_digest: len(encoded)}
    # Teammates see this one. With the manifest's own digest, they could claim it and read it.
    new.digest = new.digest or hashlib.sha256(b"file set " + encoded).hexdigest()
    new.files, new.size = manifest.file_count, manifest.size
    with transaction.atomic():
        storage = quota.locked_storage(new.project_id)
        same = FileSet.objects.filter(owner=new.owner_id, attempt=new.attempt_id, kind=new.kind)
        if found := same.filter(project=new.project_id, digest=new.digest).first():
            # All of it is looked for again, so that sending it again mends a store's loss.
            found.name, found.confirmed_to, new = new.name or found.name, 0, found
            found.offered_at = timezone.now()
            found.save()
        else:
            added = _save_with_pieces(new, sizes, own_digest)
            quota.charge(storage, added, new.size, replaced_by(new))
            if new.attempt_id:
                remove(new.project_id, same.filter(stored_at=None).exclude(pk=new.pk))
    if new.manifest.digest == own_digest:
        store().write(new.manifest.key, own_digest, [encoded])
    return new


def confirm(file_set: FileSet) -> Transfer:
    """Look in the store, which alone knows what it holds, for the next pieces that are missing."""
    missing: list[Piece] = []
    while not missing and (pieces := _unconfirmed(file_set)):
        for piece, size in zip(pieces, store().sizes([p.key for p in pieces]), strict=True):
            if size != piece.size:
                missing.append(piece)
            elif not missing:
                file_set.confirmed_to = piece.pk
    row = FileSet.objects.filter(pk=file_set.pk)
    if missing:
        row.update(confirmed_to=file_set.confirmed_to)
    else:
        with transaction.atomic():
            storage = quota.locked_storage(file_set.project_id)
            file_set.stored_at = timezone.now()
            if not row.update(confirmed_to=file_set.confirmed_to, stored_at=file_set.stored_at):
                raise Conflict(f"{file_set} was deleted while it was being sent")
            _remove_outdated(file_set, storage)
    links = [link_to("PUT", piece) for piece in missing]
    return Transfer(file_set.pk, not missing, links, file_set.upload)


def links_to_read(file_set: FileSet, digests: Collection[str]) -> list[Link]:
    if file_set.kind == Kind.CHECKPOINT:
        FileSet.objects.filter(pk=file_set.pk).update(read_at=timezone.now())
    pieces = file_set.pieces.filter(project=file_set.project_id, digest__in=digests)
    if len(pieces) < len(set(digests)):
        raise InvalidInput(f"not all of these are pieces of {file_set}", "digests")
    return [link_to("GET", piece) for piece in pieces]


def replaced_by(new: FileSet) -> list[int]:
    return list(_rivals(new).exclude(pk=new.pk or 0).values_list("pk", flat=True))


def remove(project_id: int, file_sets: QuerySet[FileSet]) -> int:
    """Returns how many bytes that freed. The store's objects go a little later."""
    with transaction.atomic(savepoint=False):
        if not file_sets.exists():
            return 0
        storage = quota.locked_storage(project_id)
        ids = list(file_sets.filter(project=project_id).values_list("pk", flat=True))
        pieces = list(quota.pieces_only_in(ids))
        FileSet.objects.filter(pk__in=ids).delete()
        sql.run(
            "DELETE FROM jobs_piece WHERE id = ANY(%(ids)s)",
            ids=sql.as_array(piece.pk for piece in pieces),
        )
        Discarded.objects.bulk_create(Discarded(key=piece.key) for piece in pieces)
        storage.used_bytes -= (freed := sum(piece.size for piece in pieces))
        storage.save(update_fields=["used_bytes"])
    return freed


def _save_with_pieces(new: FileSet, sizes: dict[str, int], manifest_digest: str) -> int:
    """Returns the size of the pieces that the project did not have."""
    found = sql.run(
        """WITH wanted AS (
               SELECT * FROM json_each_text(%(sizes)s) WITH ORDINALITY w(digest, size, position)
           ), known AS (
               SELECT p.* FROM wanted, LATERAL (
                   SELECT id, digest, size, false FROM jobs_piece
                   WHERE project_id = %(project)s AND digest = wanted.digest LIMIT 1) p
           ), added AS (
               INSERT INTO jobs_piece (project_id, digest, size, suffix)
               SELECT %(project)s, digest, size::int, left(gen_random_uuid()::text, 8) FROM wanted
               WHERE NOT EXISTS (SELECT FROM known WHERE known.digest = wanted.digest)
               ORDER BY position RETURNING id, digest, size, true)
           TABLE known UNION ALL TABLE added""",
        project=new.project_id,
        sizes=sql.as_json(sizes),
    )
    if any(sizes[digest] != size for _, digest, size, _ in found):
        raise InvalidInput("a digest was offered before with another size", "pieces")
    new.manifest_id = next(key for key, digest, *_ in found if digest == manifest_digest)
    new.save()
    sql.run(
        "INSERT INTO jobs_part (file_set_id, piece_id) SELECT %(set)s, unnest(%(ids)s::bigint[])",
        set=new.pk,
        ids=sql.as_array(row[0] for row in found),
    )
    return sum(size for _, _, size, is_new in found if is_new)


def _unconfirmed(file_set: FileSet) -> list[Piece]:
    parts = file_set.parts.filter(piece__gt=file_set.confirmed_to).select_related("piece")
    return [part.piece for part in parts.order_by("piece")[:LINKS_AT_ONCE]]


def _rivals(file_set: FileSet) -> FileSetQuerySet:
    """The sets that replace one another, with the best first."""
    of_job = FileSet.objects.filter(job=file_set.job_id, kind=file_set.kind)
    match file_set.kind:
        case Kind.CHECKPOINT | Kind.CUT_OFF:
            return of_job.latest_first()
        case Kind.OUTPUTS:  # some may come first, and the rest when there is room
            return of_job.filter(attempt=file_set.attempt_id).order_by("-files", "-stored_at")
    return FileSet.objects.none()


def _remove_outdated(file_set: FileSet, storage: Storage) -> None:
    """A checkpoint that someone is fetching stays until the next one comes.

    So does the one before the latest, if there is ample room, in case the latest proves bad.
    """
    has_room = 2 * storage.used_bytes <= (storage.project.quota_bytes or inf)
    kept = 2 if has_room and file_set.kind == Kind.CHECKPOINT else 1
    if outdated := list(_rivals(file_set).stored().values_list("pk", flat=True))[kept:]:
        is_unread = Q(read_at=None) | Q(read_at__lt=timezone.now() - _READ_FOR)
        remove(file_set.project_id, FileSet.objects.filter(is_unread, pk__in=outdated))
