"""Sends an ended attempt's checkpoint and outputs, and remembers what it still owes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import accumulate

from gpubroker.errors import BrokerError, Refusal
from gpubroker.executor.attempt_calls import AttemptCalls
from gpubroker.executor.checkpoints import UnfinishedWrites
from gpubroker.executor.job_directory import JobDirectory
from gpubroker.files import sending
from gpubroker.files.remote import Progress
from gpubroker.files.source import FileChanged, Source
from gpubroker.protocol.files import MOST_FILES, File, Manifest, ResultKind, Room
from gpubroker.protocol.sync import JobToRun

# By kind and name, when each file was last changed. A kind that has yet to be listed has None.
Owed = dict[ResultKind, dict[str, int | None] | None]

_PATIENCE_S = 15
_MANIFEST_BYTES_A_FILE = 200  # beside its name


class Results:
    """The files are listed once. A later try sends those same files, and only if unchanged."""

    def __init__(
        self,
        job: JobToRun,
        owed: Owed,
        calls: AttemptCalls,
        open_directory: Callable[[], AbstractContextManager[JobDirectory]],
        unfinished: UnfinishedWrites,
        progress: Progress,
    ) -> None:
        self.owed, self.remarks, self.was_cut_off = owed, list[str](), False
        self._job, self._open_directory, self._unfinished = job, open_directory, unfinished
        self._new_remote = partial(calls.files, progress, _PATIENCE_S)
        self._manifests: dict[int, Manifest] = {}  # so that a later try need not read it all again

    def send(self) -> str:
        """Returns why some are still owed. It never raises: the files must be kept."""
        troubles = []
        try:
            with self._open_directory() as directory:
                for kind in list(self.owed):
                    try:
                        self._send(kind, directory)
                        del self.owed[kind]
                    except (Refusal, OSError) as error:
                        troubles.append(f"{error}")
        except Exception as error:
            troubles.append(f"sending them failed: {error!r}")
        return "; ".join(dict.fromkeys(troubles))

    def _send(self, kind: ResultKind, directory: JobDirectory) -> None:
        if (listed := self.owed[kind]) is None:
            names, remarks = directory.matching(getattr(self._job, kind), MOST_FILES + 1)
            self.remarks += [f"{kind}: {remark}" for remark in remarks]
        else:
            names = list(listed)
        with Source(directory, names[:MOST_FILES]) as source:
            times = {name: each.modified_ns for name, each in source.versions.items()}
            self.owed[kind] = listed = listed or {name: times.get(name) for name in names}
            left_out = {n: f"cannot be read: {why}" for n, why in source.unreadable.items()}
            for name, time in times.items():
                if listed[name] not in (None, time):
                    left_out[name] = "has changed since the job ended"
            for name in names[MOST_FILES:]:
                left_out[name] = f"and the rest are past the limit of {MOST_FILES:,} files"
            if kind == "outputs":
                self._send_outputs(source, left_out)
            elif self._unfinished.include_any_of(source):
                self.was_cut_off = True
                self.remarks.append(
                    "the job was stopped while it wrote its checkpoint, so that one is not kept; "
                    "a longer grace gives it time to finish"
                )
                return
            elif source.files and not left_out:
                self._offer(kind, source, source.files)
        for name, why in left_out.items():
            more = f", and so {len(left_out) - 1:,} more are left out" * (len(left_out) > 1)
            raise FileChanged(name, why + more)

    def _send_outputs(self, source: Source, left_out: dict[str, str]) -> None:
        """One bad file never costs the others, nor does one that is too large."""
        refusal, room = None, None
        while True:
            files = [file for file in source.files if file.path not in left_out]
            files = files if room is None else _smallest_within(files, room)
            try:
                if files or not (refusal or left_out):
                    self._offer("outputs", source, files)
                break
            except FileChanged as error:
                left_out[error.name] = error.why
                left_out |= {f.path: error.why for f in files if source.has_changed(f.path)}
            except BrokerError as error:
                if refusal or error.status != 413:
                    raise refusal or error from None
                refusal = error
                room = self._new_remote().call(Room, "GET", "room").free_bytes or 0
        if refusal:
            raise refusal

    def _offer(self, kind: ResultKind, source: Source, files: Sequence[File]) -> None:
        remote = self._new_remote()
        key = hash(tuple((file, source.versions[file.path]) for file in files))
        if key not in self._manifests:
            self._manifests = dict(list(self._manifests.items())[-2:])
            self._manifests[key] = sending.describe(remote, source, files, kind=kind)
        sending.send(remote, source, self._manifests[key], kind=kind)


def _smallest_within(files: list[File], room: int) -> list[File]:
    by_size = sorted(files, key=lambda file: file.size)
    # A manifest takes storage too.
    costs = (file.size * 1.0001 + len(file.path) + _MANIFEST_BYTES_A_FILE for file in by_size)
    fitting = {
        file for file, total in zip(by_size, accumulate(costs), strict=True) if total <= room
    }
    return [file for file in files if file in fitting]
