"""What jobs print. It is kept in PostgreSQL, so that any web server can take or give it."""

from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple

from django.utils import timezone

from core import sql
from core.callers import Caller
from gpubroker.errors import InvalidInput
from gpubroker.protocol.jobs import DEFAULT_GRACE_S
from gpubroker.protocol.log_limits import CHUNK_BYTES, HEAD_BYTES, TAIL_BYTES
from jobs.models import Job, LogChunk

_CHUNKS_AT_ONCE = 5000
_SLOW_SYNCS_S = 65


class Page(NamedTuple):
    data: bytes
    attempt_id: int
    offset: int
    is_last: bool  # the job has finished, and nothing follows


def append(attempt_id: int, offset: int, data: bytes) -> int:
    """Returns the offset to send from next. Bytes that were sent before are ignored."""
    if len(data) > CHUNK_BYTES:
        raise InvalidInput(f"send at most {CHUNK_BYTES:,} bytes of log at a time")
    chunks = LogChunk.objects.filter(attempt=attempt_id)
    end = chunks.order_by("-start").values_list("end", flat=True).first() or 0
    if data := data[max(end - offset, 0) :]:
        start = max(end, offset)
        end = start + len(data)
        chunk = LogChunk(attempt_id=attempt_id, start=start, end=end, data=data)
        LogChunk.objects.bulk_create([chunk], ignore_conflicts=True)
        if (cut := end - TAIL_BYTES) > HEAD_BYTES:
            chunks.filter(start__range=(HEAD_BYTES, cut), end__lte=cut).delete()
    return end


def read(job: Job, caller: Caller, attempt_id: int, offset: int) -> Page:
    """The output that follows a position, through each attempt in turn."""
    # A cancelled job prints on until it stops, but a silent site is not waited for.
    to_stop = timedelta(seconds=job.request.get("grace_s", DEFAULT_GRACE_S) + _SLOW_SYNCS_S)
    is_stopping = bool(job.finished_at and timezone.now() - job.finished_at < to_stop)
    is_over = bool(job.finished_at) and not (
        is_stopping and job.attempts.filter(ended_at=None).exists()
    )
    rows = sql.run(
        """SELECT attempt_id, start, "end", data FROM (
               SELECT *, sum("end" - start) OVER (ORDER BY attempt_id, start) AS so_far FROM (
                   SELECT c.* FROM jobs_attempt a, LATERAL (
                       SELECT * FROM jobs_logchunk WHERE attempt_id = a.id
                         AND start >= CASE WHEN a.id = %(attempt)s THEN %(offset)s ELSE 0 END
                       ORDER BY start LIMIT %(chunks)s) c
                   WHERE a.job_id = %(job)s AND a.id >= %(attempt)s
                     AND (a.site_id = ANY(%(sites)s::bigint[])) IS NOT false
                   ORDER BY attempt_id, start LIMIT %(chunks)s) next) counted
           WHERE so_far <= 2 * %(most)s ORDER BY attempt_id, start""",
        job=job.pk,
        sites=sql.as_array(caller.sites_shown_for(job.project_id)),
        attempt=attempt_id,
        offset=offset,
        chunks=_CHUNKS_AT_ONCE,
        most=CHUNK_BYTES,
    )
    pieces = []
    for chunk_attempt_id, start, end, data in rows:
        if chunk_attempt_id != attempt_id:
            pieces.append(b"\n[gpubroker: the job was started again]\n" if attempt_id else b"")
            attempt_id, offset = chunk_attempt_id, 0
        if start > offset:
            pieces.append(f"\n[gpubroker: {start - offset:,} bytes left out]\n".encode())
        pieces.append(data)
        offset = end
    return Page(b"".join(pieces), attempt_id, offset, is_over and not rows)


def tail(attempt_ids: Collection[int], size: int) -> bytes:
    """The end of what the last of these attempts to print anything printed."""
    last = LogChunk.objects.filter(attempt__in=attempt_ids).order_by("-attempt", "-start")
    for attempt_id, end in last.values_list("attempt", "end")[:1]:
        chunks = last.filter(
            attempt=attempt_id, start__gt=end - size - CHUNK_BYTES, end__gt=end - size
        )
        return b"".join(chunks.reverse().values_list("data", flat=True))[-size:]
    return b""
