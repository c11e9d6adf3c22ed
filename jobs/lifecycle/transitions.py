"""How an attempt, its allocations and its job move from one state to the next."""

from datetime import datetime, timedelta

from msgspec import Struct

from core.heartbeats import Downtime
from gpubroker.protocol.sync import StatusUpdate
from jobs.models import Allocation, Attempt, Job

State = Attempt.State

_UNDECIDED = (State.ASSIGNED, State.QUEUED, State.RUNNING)
_MOST_EXTRA = timedelta(minutes=1)
_RETRIED = (State.START_FAILED, State.LOST, State.WITHDRAWN)


class LiveAllocation(Struct):
    """The fields of an `Allocation` that change, and those that say whose it is."""

    id: int
    site_id: int
    node_id: int | None

    desired: str
    stop_reason: str
    handed_out_at: datetime | None
    handed_to: str
    renewed_at: datetime
    lease_expires_at: datetime | None
    flagged_at: datetime | None
    ended_at: datetime | None

    observed: str
    queued_at: datetime | None
    exit_code: int | None
    batch_id: str

    @property
    def is_to_stop(self) -> bool:
        return self.desired == Allocation.Desired.STOP

    def may_be_started_by(self, instance: str) -> bool:
        """Whoever was told to start it may have done so without saying, so nobody else may."""
        is_own = not self.handed_out_at or self.handed_to == instance
        return is_own and not (self.observed or self.is_to_stop)

    def hand_out(self, instance: str, now: datetime, lease_s: int) -> None:
        # Only the first time: an executor that asks but never starts must not keep it for ever.
        if not self.handed_out_at:
            self.handed_out_at, self.handed_to, self.renewed_at = now, instance, now
            self.lease_expires_at = now + timedelta(seconds=lease_s)

    def renew(self, now: datetime, lease_s: int) -> None:
        """A running job gets a little extra, so that most of its syncs need write nothing."""
        lease = timedelta(seconds=lease_s)
        extra = min(lease / 40, _MOST_EXTRA) * (self.observed == "running")
        if not lease <= (self.lease_expires_at or now) - now <= lease + extra:
            self.renewed_at, self.lease_expires_at = now, now + lease + extra
        self.flagged_at = None

    def ask_to_stop(self, reason: str) -> None:
        self.desired, self.stop_reason = Allocation.Desired.STOP, self.stop_reason or reason

    def is_excused(self, downtime: Downtime) -> bool:
        """Whether the broker was down for much of its lease. It then uses none of the attempts."""
        lease = (self.lease_expires_at or self.renewed_at) - self.renewed_at
        return downtime.since(self.renewed_at) > lease / 2


class LiveAttempt(Struct):
    """An attempt with its job and its allocations. `store` saves whatever is changed here."""

    id: int
    state: str
    started_at: datetime | None
    ended_at: datetime | None
    exit_code: int | None
    message: str
    allocations: list[LiveAllocation]

    job_id: int
    job_state: str
    walltime_s: int | None
    max_attempts: int
    retry_on_failure: bool
    attempts_used: int
    outcome: str

    @property
    def live_allocations(self) -> list[LiveAllocation]:
        return [each for each in self.allocations if not each.ended_at]

    @property
    def is_cancelled(self) -> bool:
        return self.job_state == Job.State.CANCELLED

    def is_overdue(self, now: datetime) -> bool:
        if not (self.started_at and self.walltime_s):
            return False
        return now - self.started_at >= timedelta(seconds=self.walltime_s)

    def observe(self, allocation: LiveAllocation, update: StatusUpdate, now: datetime) -> None:
        """Take an executor's word. Nothing else writes an observed state."""
        allocation.batch_id = update.batch_id or allocation.batch_id
        if update.state == "queued" and allocation.observed:
            return  # a restarted executor says this until it has looked
        allocation.observed, allocation.exit_code = update.state, update.exit_code
        if update.state == "queued":
            allocation.queued_at = now
            self.state = State.QUEUED if self.state == State.ASSIGNED else self.state
        elif update.state == "running":
            self.started_at = self.started_at or now
            self.state = State.RUNNING if self.state in _UNDECIDED else self.state
            self.message = (update.message or "") if self.state == State.RUNNING else self.message
            self.job_state = self.job_state if self.is_cancelled else Job.State.RUNNING
        else:
            self._judge_ending(allocation, update, now)

    def stop(self, reason: str, now: datetime, message: str = "") -> None:
        """An allocation that may be running keeps its room until its executor confirms."""
        for allocation in self.live_allocations:
            allocation.ask_to_stop(reason)
            if not allocation.handed_out_at:
                self._end(allocation, State.WITHDRAWN, now, message, counts=False)

    def give_up(
        self, allocation: LiveAllocation, state: str, now: datetime, why: str, *, counts: bool
    ) -> None:
        """End an allocation with no word from its executor."""
        allocation.ask_to_stop(state)
        self._end(allocation, state, now, why, counts=counts)

    def withdraw(self, allocation: LiveAllocation, now: datetime, why: str) -> None:
        self.give_up(allocation, State.WITHDRAWN, now, why, counts=False)

    def _judge_ending(
        self, allocation: LiveAllocation, update: StatusUpdate, now: datetime
    ) -> None:
        detail, code, counts = (
            f": {update.message}" if update.message else "",
            update.exit_code,
            True,
        )
        if update.state in ("succeeded", "failed"):
            # It may have started and ended between two syncs.
            self.started_at = self.started_at or allocation.renewed_at
        # An ordinary exit that is reported late is not a time-out. Codes from 128 mean a signal.
        is_own_exit = update.state == "failed" and 0 < (code or 0) < 128
        if update.state == "succeeded" and not code:
            state, message = State.SUCCEEDED, "finished"
        elif self.is_cancelled:
            state, message = State.STOPPED, "stopped after cancellation"
        elif update.state == "start_failed":
            state, message = State.START_FAILED, "could not start" + detail
        elif update.state == "timed_out" or (self.is_overdue(now) and not is_own_exit):
            state, message = State.TIMED_OUT, "ran past its wall time limit"
        elif update.state == "stopped":
            state, message = State.LOST, "stopped by its site" + detail
            counts = not allocation.is_excused(Downtime(allocation.renewed_at))
        elif code is None:
            state, message = State.FAILED, update.message or "it gave no exit code"
        else:
            state, message = State.FAILED, f"exited with code {code}{detail}"
        self._end(allocation, state, now, message, counts=counts)

    def _end(
        self, allocation: LiveAllocation, state: str, now: datetime, message: str, *, counts: bool
    ) -> None:
        """The first allocation to end badly gives the attempt its reason, and stops the others."""
        if allocation.ended_at:
            return
        allocation.ended_at, allocation.lease_expires_at = now, None
        if self.state in _UNDECIDED and not (state == State.SUCCEEDED and self.live_allocations):
            self.state, self.message, self.exit_code = state, message, allocation.exit_code
            self.attempts_used += counts
            self.stop("another_rank_ended", now)
        if not (self.live_allocations or self.ended_at):
            self.ended_at = now
            self._move_job_on()

    def _move_job_on(self) -> None:
        if self.is_cancelled:
            return
        may_retry = self.state in _RETRIED or (self.state == State.FAILED and self.retry_on_failure)
        if may_retry and self.attempts_used < self.max_attempts:
            self.job_state = Job.State.PENDING
            return
        succeeded = self.state == State.SUCCEEDED
        self.job_state = Job.State.SUCCEEDED if succeeded else Job.State.FAILED
        tries = f"attempt {self.attempts_used} of {self.max_attempts}: " if may_retry else ""
        self.outcome = tries + self.message
