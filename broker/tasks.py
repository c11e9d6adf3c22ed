"""What the workers do. Every task is harmless to repeat, skip or run twice at once."""

import time
from typing import Any

from celery.signals import task_failure, worker_ready
from django.db import connection

from broker import housekeeping, observations, timings, wakeups
from broker.brokerage.passes import run_pass
from broker.brokerage.reassignment import reassign_unattended
from broker.celery import PASS, PRUNE, TICK, TIDY, app
from core import changes, heartbeats
from jobs import secrets, tallies
from jobs.lifecycle import actions, dependencies, leases
from sites.actions import prune_pilots

# A long drain is cut up, so that leases and heartbeats are still seen to.
_PASS_BUDGET_S = 1.0
# Changes that come faster than passes are cheaper to take many at a time.
_GATHERING_S = 0.05


@app.task(name=PASS)
def broker_jobs() -> None:
    wakeups.acknowledge()
    result = run_pass(budget_s=_PASS_BUDGET_S)
    if result.has_work:
        wakeups.wake_a_worker()
    elif result.changes > 1:
        time.sleep(_GATHERING_S)


@app.task(name=TICK)
def tick() -> None:
    leases.sweep()
    actions.unpark_due()
    dependencies.resolve()
    broker_jobs()
    timings.save()
    heartbeats.beat("worker")


@app.task(name=TIDY)
def tidy() -> None:
    changes.prune()
    tallies.compact()
    secrets.forget_ended_grants()
    prune_pilots()
    observations.note_backlog()
    observations.take_sample()
    reassign_unattended()


@app.task(name=PRUNE)
def prune() -> None:
    if housekeeping.prune():
        prune.apply_async(expires=60)  # behind whatever else is waiting


@worker_ready.connect
def start_at_once(**_: Any) -> None:
    tick.delay()


@task_failure.connect
def reconnect(**_: Any) -> None:
    connection.close()
