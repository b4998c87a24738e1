"""What each user has in each queue, for `limitPerUser`.

`QueueUsage` passes on each charge that it enters, from when any queue has such a limit.
"""

from collections.abc import Mapping
from typing import NamedTuple

from extender.kernels.queue_usage import ADMITTED, ALLOCATED, BASIC_RESOURCES


class StarvingForUser(NamedTuple):
    """A job that has long waited under its user's limit, while their smaller jobs passed it."""

    queue: str
    user: str
    resource: int
    need: int
    priority: int


class UserUsage:
    """The measures ALLOCATED and ADMITTED by user. The second has no GPU models."""

    def __init__(self) -> None:
        self._amounts: dict[tuple[str, int, int], dict[int, int]] = {}
        """By user, measure and resource, and then by the row of the pods' own queue."""

    def add(self, user: str, row: int, measures: int, charge: Mapping[int, int], sign: int) -> None:
        for resource, amount in charge.items():
            if measures >> ALLOCATED & 1:
                self._add((user, ALLOCATED, resource), row, sign * amount)
            if measures >> ADMITTED & 1 and resource < BASIC_RESOURCES:
                self._add((user, ADMITTED, resource), row, sign * amount)

    def by_row(self, user: str, measure: int, resource: int) -> Mapping[int, int]:
        return self._amounts.get((user, measure, resource), {})

    def _add(self, key: tuple[str, int, int], row: int, amount: int) -> None:
        by_row = self._amounts.setdefault(key, {})
        if total := by_row.pop(row, 0) + amount:
            by_row[row] = total
        elif not by_row:
            del self._amounts[key]
