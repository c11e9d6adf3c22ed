"""Threads that share a trip to the database each get their own answer."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from core.group_commit import GroupCommit
from tests.support.stack import eventually


@pytest.mark.parametrize("second_trip_fails", [False, True])
def test_those_who_wait_go_together_and_share_that_trips_fate(second_trip_fails):
    trips, may_return = [], threading.Event()

    def double_all(items):
        trips.append(sorted(items))
        may_return.wait(30)
        if second_trip_fails and len(trips) == 2:
            raise OSError
        return [2 * item for item in items]

    double = GroupCommit(double_all)
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(double, 1)
        eventually(lambda: trips)
        others = [pool.submit(double, item) for item in (2, 3, 4)]
        eventually(lambda: len(double._next.items) == 3)
        may_return.set()

    assert (first.result(), trips) == (2, [[1], [2, 3, 4]])
    if second_trip_fails:
        assert [type(each.exception()) for each in others] == [OSError] * 3
    else:
        assert [each.result() for each in others] == [4, 6, 8]
    assert double(5) == 10
