"""A project's storage is the size of its distinct pieces, whether they have arrived yet or not."""

from collections.abc import Collection

from django.db.models import Exists, OuterRef, QuerySet, Sum

from gpubroker.errors import NoRoom
from gpubroker.protocol.files import Room, size_in_words
from jobs.files.store import store
from jobs.models import Part, Piece, Project, Storage


def locked_storage(project_id: int) -> Storage:
    """Whatever adds or removes a project's file sets or pieces takes this lock first."""
    rows = Storage.objects.select_for_update(of=["self"]).select_related("project")
    return rows.get_or_create(project_id=project_id)[0]


def pieces_only_in(set_ids: Collection[int]) -> QuerySet[Piece]:
    elsewhere = Part.objects.filter(piece=OuterRef("pk")).exclude(file_set__in=set_ids)
    own = Part.objects.filter(file_set__in=set_ids).values("piece")
    return Piece.objects.filter(~Exists(elsewhere), pk__in=own)


def room(project: Project, replacing: Collection[int] = ()) -> Room:
    """A set that is about to be replaced counts as gone, so that a checkpoint can be renewed."""
    limits = [store().free_bytes()]
    if project.quota_bytes is not None:
        limits.append(max(project.quota_bytes - project.stored_bytes + _freed(replacing), 0))
    return Room(project.quota_bytes, min((n for n in limits if n is not None), default=None))


def charge(storage: Storage, added: int, size: int, replacing: Collection[int]) -> None:
    """Book `added` new bytes for a set of `size`, or raise `NoRoom`."""
    project, used = storage.project, storage.used_bytes
    if (quota := project.quota_bytes) is not None:
        is_over = added and used + added > quota and used + added - _freed(replacing) > quota
        if is_over or size > quota:
            raise NoRoom(
                f"{size_in_words(size if size > quota else added)} more would pass the storage "
                f"quota of {project}, which uses {size_in_words(used)} of {size_in_words(quota)}; "
                "`gpubroker files list` shows what to delete"
            )
    if (free := store().free_bytes()) is not None and added > free:
        raise NoRoom(f"the file store's disk has no room for {size_in_words(added)} more")
    storage.used_bytes += added
    storage.save(update_fields=["used_bytes"])


def _freed(set_ids: Collection[int]) -> int:
    return (set_ids and pieces_only_in(set_ids).aggregate(total=Sum("size"))["total"]) or 0
