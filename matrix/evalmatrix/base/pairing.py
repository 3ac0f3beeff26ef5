"""Bipartite matching: assigns each pattern an item of its own."""

from collections import deque
from collections.abc import Iterable


class Pairing:
    """Matches numbered patterns to numbered items. Adding a pattern reassigns earlier ones if that makes room."""

    def __init__(self) -> None:
        self._fitting: list[list[int]] = []  # by pattern
        self._item_of: dict[int, int] = {}
        self.pattern_of: dict[int, int] = {}  # by item

    def add(self, fitting: Iterable[int]) -> bool:
        """Adds a pattern that fits these items. Returns False if none of them can be freed."""
        self._fitting.append(list(fitting))
        wanted_by: dict[int, int] = {}
        waiting = deque([len(self._fitting) - 1])
        while waiting:
            pattern = waiting.popleft()
            for item in self._fitting[pattern]:
                if item in wanted_by:
                    continue
                wanted_by[item] = pattern
                if item not in self.pattern_of:
                    self._move_along(item, wanted_by)
                    return True
                waiting.append(self.pattern_of[item])
        return False

    def _move_along(self, free: int | None, wanted_by: dict[int, int]) -> None:
        while free is not None:
            pattern = wanted_by[free]
            given_up = self._item_of.get(pattern)
            self._item_of[pattern] = free
            self.pattern_of[free] = pattern
            free = given_up
