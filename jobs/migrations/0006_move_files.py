"""Moves the zip archives that PostgreSQL held into the file store.

Each moves in a transaction of its own, so an interrupted run carries on where it stopped.
"""

import hashlib
import os
import zipfile
from collections.abc import Iterable
from io import BytesIO
from typing import Any

import msgspec
from django.conf import settings
from django.db import migrations, transaction
from django.db.models import F

from gpubroker.errors import InvalidInput, Refusal
from jobs.files.store import Store, piece_key, store_at
from jobs.files.zips import Archive


def move_files(apps: Any, schema_editor: Any) -> None:
    uploads, outputs = (apps.get_model("jobs", name).objects for name in ("Upload", "Outputs"))
    if not (uploads.exists() or outputs.exists()):
        return
    if not os.environ.get("GPUBROKER_FILE_STORE"):  # the default may vanish with a container
        raise Refusal("set GPUBROKER_FILE_STORE to where uploads and outputs are to be kept")
    store = store_at(settings.FILE_STORE)
    store.mark()
    for rows, described in ((uploads, _upload), (outputs, _outputs)):
        for key in list(rows.order_by("pk").values_list("pk", flat=True)):
            with transaction.atomic():
                row = rows.get(pk=key)
                _store(apps, store, bytes(row.data), described(apps, row))
                rows.filter(pk=key).delete()
    # No project starts out over its new quota.
    for storage in apps.get_model("jobs", "Storage").objects.select_related("project"):
        project = storage.project
        project.max_storage_mib = max(project.max_storage_mib, storage.used_bytes >> 19)
        project.save(update_fields=["max_storage_mib"])


def _upload(apps: Any, row: Any) -> dict[str, Any]:
    projects = apps.get_model("jobs", "Project").objects.order_by("name")
    own = projects.filter(members=row.user_id)
    project = own.filter(name="default").first() or own.first() or projects.get(name="default")
    whose = {"project_id": project.pk, "owner_id": row.user_id, "digest": row.digest}
    return whose | {"kind": "upload", "offered_at": row.sent_at, "stored_at": row.sent_at}


def _outputs(apps: Any, row: Any) -> dict[str, Any]:
    job = row.attempt.job
    whose = {"project_id": job.project_id, "owner_id": job.submitter_id, "name": job.name}
    whose |= {"job_id": job.pk, "attempt_id": row.attempt_id}
    return whose | {"kind": "outputs", "offered_at": row.made_at, "stored_at": row.made_at}


def _store(apps: Any, store: Store, data: bytes, fields: dict[str, Any]) -> None:
    try:
        manifest = (archive := Archive(BytesIO(data))).manifest()
    except InvalidInput:  # what cannot be unpacked is kept as it is
        with zipfile.ZipFile(wrapped := BytesIO(), "w") as wrapper:
            wrapper.writestr("damaged.zip", data)
        manifest = (archive := Archive(wrapped)).manifest()
    project_id = fields["project_id"]
    storage = apps.get_model("jobs", "Storage").objects
    storage.get_or_create(project_id=project_id)

    def kept(digest: str, size: int, blocks: Iterable[bytes]) -> Any:
        piece, is_new = apps.get_model("jobs", "Piece").objects.get_or_create(
            {"size": size, "suffix": "moved"}, project_id=project_id, digest=digest
        )
        if is_new:
            store.write(piece_key(project_id, digest, piece.suffix), digest, blocks)
            storage.filter(project=project_id).update(used_bytes=F("used_bytes") + size)
        return piece

    pairs = zip(manifest.pieces, archive.pieces(), strict=True)
    pieces = [kept(piece.digest, size, blocks) for piece, (size, blocks) in pairs]
    encoded = msgspec.json.encode(manifest)
    own = kept(hashlib.sha256(encoded).hexdigest(), len(encoded), [encoded])
    file_set = apps.get_model("jobs", "FileSet").objects.create(
        **{"digest": own.digest} | fields,
        manifest=own,
        files=manifest.file_count,
        size=manifest.size,
    )
    file_set.pieces.add(own, *pieces)


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("jobs", "0005_file_store")]
    operations = [migrations.RunPython(move_files)]
