"""Sends an ended attempt's checkpoint and outputs, and remembers what it still owes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import accumulate

from msgspec import Struct

from gpubroker.errors import BrokerError, Refusal
from gpubroker.executor.attempt_calls import AttemptCalls
from gpubroker.executor.checkpoints import with_times
from gpubroker.executor.job_directory import JobDirectory
from gpubroker.executor.wholeness import UnfinishedWrites, cut_short
from gpubroker.files import sending
from gpubroker.files.remote import Progress
from gpubroker.files.source import FileChanged, Source
from gpubroker.protocol.files import MOST_FILES, File, Manifest, ResultKind, Room, SentKind
from gpubroker.protocol.sync import JobToRun

_PATIENCE_S = 15
_MANIFEST_BYTES_A_FILE = 200  # beside its name
_REPLACED = "has changed since the job ended"


class Owed(Struct):
    # By kind and name, when each file was last changed. A kind that has yet to be listed has None.
    files: dict[ResultKind, dict[str, int | None] | None]
    sent_outputs: Manifest | None = None  # to which the rest are added


class _Replaced(FileChanged):
    """Another job has written over it, so no later try can do better."""


class Results:
    """The files are listed once. A later try sends those of them that are left."""

    def __init__(
        self,
        job: JobToRun,
        owed: Owed,
        calls: AttemptCalls,
        open_directory: Callable[[], AbstractContextManager[JobDirectory]],
        unfinished: UnfinishedWrites,
        progress: Progress,
    ) -> None:
        self.owed, self.remarks = owed, list[str]()
        self.cut_off, self.is_hopeless = list[str](), False
        self._job, self._open_directory, self._unfinished = job, open_directory, unfinished
        self._new_remote = partial(calls.files, progress, _PATIENCE_S)
        self._manifests: dict[int, Manifest] = {}  # so that a later try need not read it all again

    def send(self) -> str:
        """Returns why some are still owed. It never raises: the files must be kept."""
        troubles: list[Exception] = []
        try:
            with self._open_directory() as directory:
                for kind in list(self.owed.files):
                    try:
                        self._send(kind, directory)
                        del self.owed.files[kind]
                    except (Refusal, OSError) as error:
                        troubles.append(error)
        except Exception as error:
            troubles.append(Refusal(f"sending them failed: {error!r}"))
        self.is_hopeless = {type(each) for each in troubles} == {_Replaced}
        return "; ".join(dict.fromkeys(map(str, troubles)))

    def _send(self, kind: ResultKind, directory: JobDirectory) -> None:
        listed = self.owed.files[kind]
        is_first_try = listed is None
        if listed is None:
            names, remarks = directory.matching(getattr(self._job, kind), MOST_FILES + 1)
            self.remarks += [f"{kind}: {remark}" for remark in remarks]
        else:
            names = list(listed)
        sent = self.owed.sent_outputs if kind == "outputs" else None
        most = MOST_FILES - (len(sent.files) if sent else 0)
        with Source(directory, names[:most]) as source:
            times = {name: each.modified_ns for name, each in source.versions.items()}
            self.owed.files[kind] = listed = listed or {name: times.get(name) for name in names}
            left_out = {n: f"cannot be read: {why}" for n, why in source.unreadable.items()}
            for name, time in times.items():
                if self._job.workdir and listed[name] not in (None, time):
                    left_out[name] = _REPLACED
            for name in names[most:]:
                left_out[name] = f"and the rest are past the limit of {MOST_FILES:,} files"
            lacks_only_barred = left_out.keys() <= set(source.barred)
            if kind == "outputs":
                self._send_outputs(source, left_out, listed)
            elif source.files and (not left_out or (is_first_try and lacks_only_barred)):
                self._send_checkpoint(source)
        for name, why in left_out.items():
            more = f", and {len(left_out) - 1:,} more are left out" * (len(left_out) > 1)
            error = _Replaced if set(left_out.values()) == {_REPLACED} else FileChanged
            raise error(name, why + more)

    def _send_checkpoint(self, source: Source) -> None:
        """It lacks at most what the job could not have read back. That stays owed."""
        in_doubt = cut_short(source, self._unfinished)
        set_id = self._offer("cut_off" if in_doubt else "checkpoint", source, with_times(source))
        if in_doubt:
            self.cut_off = in_doubt
            self.remarks.append(
                f"the job ended while it wrote {in_doubt[0]!r}, so this checkpoint will not be "
                f"used; `gpubroker files fetch {set_id}` gives it, and a longer grace may help"
            )

    def _send_outputs(
        self, source: Source, left_out: dict[str, str], listed: dict[str, int | None]
    ) -> None:
        """One bad file never costs the others, nor does one that is too large."""
        refusal, room = None, None
        while True:
            files = [file for file in source.files if file.path not in left_out]
            files = files if room is None else _smallest_within(files, room)
            try:
                in_doubt = cut_short(source, self._unfinished)
                if files or not (refusal or left_out):
                    self._offer("outputs", source, files)
                break
            except FileChanged as error:
                left_out[error.name] = error.why
                left_out |= {f.path: error.why for f in files if source.has_changed(f.path)}
                source.files = [file for file in source.files if file.path not in left_out]
            except BrokerError as error:
                if refusal or error.status != 413:
                    raise refusal or error from None
                refusal = error
                room = self._new_remote().call(Room, "GET", "room").free_bytes or 0
        self.remarks += [
            f"outputs: {n!r} may be cut short, as the job was writing it" for n in in_doubt
        ]
        for file in files:
            del listed[file.path]
        if refusal:
            raise refusal

    def _offer(self, kind: SentKind, source: Source, files: Sequence[File]) -> int:
        remote = self._new_remote()
        key = hash(tuple((file, source.versions[file.path]) for file in files))
        if key not in self._manifests:
            self._manifests = dict(list(self._manifests.items())[-2:])
            self._manifests[key] = sending.describe(remote, source, files, kind=kind)
        manifest, earlier = (
            self._manifests[key],
            self.owed.sent_outputs if kind == "outputs" else None,
        )
        try:
            transfer = sending.send(remote, source, manifest, earlier, kind=kind)
        except sending.EarlierFilesGone:  # their owner has deleted them
            self.owed.sent_outputs = None
            return self._offer(kind, source, files)
        if kind == "outputs":
            self.owed.sent_outputs = manifest.after(earlier)
        return transfer.id


def _smallest_within(files: list[File], room: int) -> list[File]:
    by_size = sorted(files, key=lambda file: file.size)
    # A manifest takes storage too.
    costs = (file.size * 1.0001 + len(file.path) + _MANIFEST_BYTES_A_FILE for file in by_size)
    fitting = {
        file for file, total in zip(by_size, accumulate(costs), strict=True) if total <= room
    }
    return [file for file in files if file in fitting]
