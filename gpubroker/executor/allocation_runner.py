"""Sees one allocation through, on a thread of its own: files in, launch, log out, results out."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec.structs import replace

from gpubroker.errors import BrokerError, CannotStart, InvalidInput, Refusal
from gpubroker.executor.accounts import Accounts
from gpubroker.executor.attempt_calls import AttemptCalls, insist
from gpubroker.executor.checkpoints import PeriodicSaver
from gpubroker.executor.drivers import Driver
from gpubroker.executor.held_results import Hold
from gpubroker.executor.inputs import Inputs
from gpubroker.executor.job_directory import SET_ASIDE, JobDirectory, reached_as
from gpubroker.executor.log_forwarder import LogForwarder
from gpubroker.executor.results import Owed, Results
from gpubroker.executor.session import Session
from gpubroker.executor.state_dir import Folder, erase
from gpubroker.files.cache import CacheDirectory, PieceCache
from gpubroker.protocol.files import ResultKind
from gpubroker.protocol.sync import Assignment, Status

logger = logging.getLogger(__name__)

_LOG_SENT_EVERY_S = 0.5
_RETRY_AFTER_S = 1


@dataclass
class Workplace:
    """What all of an executor's runners share."""

    session: Session
    driver: Driver
    accounts: Accounts
    cache: CacheDirectory
    keep_results_s: float
    holding: set[AllocationRunner] = field(default_factory=set)  # ended, but owing results


class _AskedToStop(Exception):
    pass


class AllocationRunner:
    """`status` becomes final only once the broker has the results, or knows where they are held."""

    def __init__(self, folder: Folder, workplace: Workplace, on_change: Callable[[], None]) -> None:
        self.folder, self.status = folder, Status("queued")
        self._hold = Hold.found_in(folder)
        self.has_stopped = bool(self._hold)  # its results may still be on their way
        self.moved_at = time.monotonic()  # when the job stopped, or its results last made headway
        self._workplace, self._driver, self._on_change = workplace, workplace.driver, on_change
        self._calls = AttemptCalls(workplace.session, folder.attempt)
        read_log = partial(self._driver.read_log, folder)
        self._log = LogForwarder(read_log, self._calls, self._secrets)
        self._is_stopping, self._progress, self._remarks = False, ("", 0), list[str]()

    def stop(self, why: str) -> None:
        self._driver.stop(self.folder)
        if not (self._is_stopping or self.has_stopped):
            self._is_stopping = True
            logger.info("stopping job %s, since %s", self.folder.job.id, why)

    def run(self) -> None:
        """No exception may end this thread early, or the attempt would hold its GPUs for ever."""
        if not self.folder.is_whole:
            with suppress(BrokerError, InvalidInput, msgspec.DecodeError):  # it is over there
                self.folder.mend(insist(lambda: self._calls.get("", Assignment)))
        try:
            if not self._was_launched():
                if not self.folder.is_whole:
                    raise CannotStart("the broker does not know it, or has given it up")
                self._start()
        except _AskedToStop:
            self._tell(Status("stopped", None, "on request"))
            return
        except Exception as error:
            self._tell(Status("start_failed", None, f"{error}"))
            return
        while not self.status.is_final:
            try:
                self._see_to_the_end()
            except Exception as error:  # a full disk or a lost mount; the job may be running still
                logger.warning("attempt %s: %r", self.folder.attempt, error)
                time.sleep(_RETRY_AFTER_S)

    def release(self) -> None:
        """The broker has heard the final status."""
        if self._hold:
            self.folder.remove_all_but_results()
            self._workplace.holding.add(self)
            threading.Thread(target=self._keep_sending, args=[self._hold], daemon=True).start()
        else:
            self.folder.remove()

    def give_up_results(self) -> None:
        """The executor is leaving for good. The files stay, for whoever can reach them."""
        if self._hold:
            with suppress(BrokerError):
                self._hold.give_up(self.folder, self._calls)

    def _keep_sending(self, hold: Hold) -> None:
        try:
            hold.keep_sending(self.folder, self._calls, self._results, self._log.masked)
        finally:
            self._workplace.holding.discard(self)

    def _was_launched(self) -> bool:
        """A wrong guess would erase the directory of a running job."""
        while True:
            with suppress(OSError):
                return self._driver.was_launched(self.folder)
            time.sleep(_RETRY_AFTER_S)

    def _start(self) -> None:
        folder, job = self.folder, self.folder.job
        account = self._workplace.accounts.of(job)
        if folder.scratch.exists():
            erase(folder.scratch)  # a restart cut the last try short
        directories = [folder.scratch, *(folder.scratch / name for name in ("work", "home", "tmp"))]
        for directory in directories:
            directory.mkdir(0o700)
        if account:
            for directory in reversed(directories):
                os.chown(directory, account.uid, account.gid)
        secrets = insist(self._secrets)
        if job.upload or job.inputs or job.checkpoint:
            cache = PieceCache(self._workplace.cache, job.project_id)
            with self._directory() as own:
                inputs = Inputs(self._calls, own, self._go_on, cache, bool(job.workdir))
                inputs.put_in_place()
            self._remarks = inputs.remarks
        self._driver.launch(folder, account, secrets)

    def _see_to_the_end(self) -> None:
        if self._hold:
            self._results = self._results_owing(self._hold.owed)
            with suppress(Refusal):
                insist(partial(self._hold.tell, self.folder, self._calls))
            self._tell(self._hold.status)
            return
        unfinished = partial(self._driver.unfinished_writes, self.folder)
        saver = PeriodicSaver(self.folder.job, self._calls, self._directory, unfinished)
        with saver:
            status = self._watch(saver)
        self.has_stopped, self.moved_at = True, time.monotonic()
        with suppress(Refusal):  # the attempt is over there, or its log was refused
            insist(self._log.finish)
        remarks = self._send_results(status) if self._driver.has_started(self.folder) else []
        if remarks := [*self._remarks, *filter(None, [saver.trouble]), *remarks]:
            with suppress(Refusal):
                self._log.queue_remarks(remarks)
                insist(self._log.send_queued)
        self._tell(status)

    def _watch(self, saver: PeriodicSaver) -> Status:
        log_sent_at = 0.0
        while not (status := self._driver.status(self.folder)).is_final:
            trouble = saver.trouble and self._masked(saver.trouble)
            self._tell(replace(status, message=trouble or None))
            if time.monotonic() - log_sent_at > _LOG_SENT_EVERY_S:
                log_sent_at = time.monotonic()
                with suppress(BrokerError):
                    self._log.forward()
            time.sleep(self._driver.look_every_s)
        return status

    def _send_results(self, status: Status) -> list[str]:
        """Returns remarks for the log. While the broker itself is away, it keeps trying."""
        job, kinds = self.folder.job, list[ResultKind](["checkpoint", "outputs"])
        kinds = kinds[::-1] if status.state == "succeeded" else kinds  # in case only one fits
        owed = Owed({kind: None for kind in kinds if getattr(job, kind)})
        self._results = results = self._results_owing(owed)
        while owed.files and (reason := results.send()):
            reason = self._masked(reason)
            hold = Hold(status, time.time() + self._workplace.keep_results_s, owed, reason)
            try:
                hold.tell(self.folder, self._calls)
            except BrokerError as error:
                if error.status not in (400, 404):
                    time.sleep(_RETRY_AFTER_S)
                    continue
            hold.save(self.folder)
            self._hold = hold
            logger.warning(
                "job %s: results stay in %s: %s", job.id, self.folder.working_dir, reason
            )
            results.remarks.append(f"some results stay on the node for now, because {reason}")
            break
        if results.cut_off and job.workdir:
            with suppress(Refusal, CannotStart, OSError), self._directory() as own:
                own.set_aside(results.cut_off)
                results.remarks.append(f"the files in doubt now end in {SET_ASIDE}")
                inputs = Inputs(self._calls, own, self._note_progress)
                if inputs.put_in_place():
                    results.remarks.append("the last whole checkpoint is back in the workdir")
        return results.remarks

    def _results_owing(self, owed: Owed) -> Results:
        job, unfinished = self.folder.job, self._driver.unfinished_writes(self.folder)
        return Results(job, owed, self._calls, self._directory, unfinished, self._note_progress)

    def _masked(self, message: str) -> str:
        with suppress(BrokerError):
            return self._log.masked(message)
        return "sending its files failed"  # whose names may hold secrets, which we cannot get

    def _secrets(self) -> dict[str, str]:
        """They are never written down. The broker gives the same ones each time."""
        return self._calls.get("secrets", dict[str, str]) if self.folder.job.secrets else {}

    def _directory(self) -> AbstractContextManager[JobDirectory]:
        account = self._workplace.accounts.of(self.folder.job)
        return reached_as(account, self.folder.working_dir, self.folder.umask)

    def _go_on(self, *_: object) -> None:
        if self._is_stopping:
            raise _AskedToStop

    def _note_progress(self, stage: str, done: int, total: int) -> None:
        if done and (stage, done) != self._progress:
            self._progress, self.moved_at = (stage, done), time.monotonic()

    def _tell(self, status: Status) -> None:
        if status != self.status:
            self.status, self.has_stopped = status, status.is_final
            code = "" if status.exit_code is None else f"exit code {status.exit_code}"
            what = ", ".join(filter(None, [status.state, code, status.message]))
            logger.info("job %s (attempt id %s): %s", self.folder.job.id, self.folder.attempt, what)
            self._on_change()
