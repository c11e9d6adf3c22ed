"""How often agents should sync.

A request that waited for work would hold a web thread for each idle node. Instead a small fleet
polls quickly, and a large one as slowly as it must.
"""

import time
from functools import lru_cache

from sites.models import Node

_SYNCS_PER_SECOND = 400
_QUICKEST_S, _SLOWEST_S = 1.0, 30.0


def next_sync_s(lease_s: int) -> float:
    spread = _node_count(minute=int(time.monotonic() // 60)) / _SYNCS_PER_SECOND
    return min(max(spread, _QUICKEST_S), _SLOWEST_S, lease_s / 4)


@lru_cache(maxsize=1)
def _node_count(minute: int) -> int:
    return Node.objects.filter(site__placement="device").count()
