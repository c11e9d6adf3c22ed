"""What the scheduler proposes. Nothing in a plan is real until a pass has committed it."""

from collections.abc import Mapping
from typing import NamedTuple

from broker.engine.state.demand import Demand
from broker.engine.state.facts import Booking, GpuFacts, Hold, WaitingJob
from broker.engine.state.places import Place


class Choice(NamedTuple):
    demand: Demand
    place: Place
    devices: list[GpuFacts]
    alternative: int
    candidates: int


class Placement(NamedTuple):
    """One allocation to be."""

    booking: Booking
    choice: Choice


class Group(NamedTuple):
    """One attempt to be. Its placements are committed together, or not at all."""

    job: WaitingJob
    placements: list[Placement]


class Plan(NamedTuple):
    groups: list[Group]
    holds: Mapping[int, Hold] | None  # all that should stand, if any has changed
    parked: Mapping[int, str]  # the jobs on which the engine failed, with the error
