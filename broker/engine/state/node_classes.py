"""Node classes: nodes that no job could tell apart while they are empty.

Only one empty node of each class is worth trying, which keeps a large idle fleet cheap to search.
"""

from collections import defaultdict
from collections.abc import Hashable

from broker.engine.state.places import Place, Table


class NodeClasses:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._empty = defaultdict[Hashable, dict[int, None]](dict)  # rows, in order of emptying

    def note(self, place: Place, *, is_empty: bool) -> None:
        if is_empty:
            rows = self._empty[place.node_class]
            rows[place.row] = None
            self._show(place.row, next(iter(rows)) == place.row)
        else:
            self.remove(place)
            self._show(place.row, True)

    def remove(self, place: Place) -> None:
        if place.row in (rows := self._empty.get(place.node_class, {})):
            del rows[place.row]
            if rows:
                self._show(next(iter(rows)), True)
            else:
                del self._empty[place.node_class]

    def _show(self, row: int, is_shown: bool) -> None:
        table = self._table
        table.worth_trying[row] = is_shown
        table.worth_trying_for_gpus[row] = is_shown and table.most_room_mib[row] > 0
