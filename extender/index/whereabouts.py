"""Which nodes hold each dataset, and where pods are working on it."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from extender.index.domains import NO_DOMAIN, Domains
from extender.index.table import Table
from extender.model.colocation import Dataset
from extender.model.pod import Demand, Placement

IN_THE_RACK, WORKED_ON, HELD = 1, 2, 3


class Whereabouts:
    def __init__(self, table: Table, domains: Domains, rack_labels: Iterable[str]) -> None:
        """Of `rack_labels`, the one whose domains are smallest stands for the rack."""
        self._table, self._domains = table, domains
        self._rack_labels = tuple(rack_labels)
        self._holders: dict[str, Counter[int]] = {}
        self._workers: dict[str, Counter[int]] = {}
        self._changes = 0
        self._racks, self._racks_version = np.zeros(0, np.int64), -1
        self._last_nearness = lru_cache(maxsize=1)(self._nearness)

    @property
    def version(self) -> int:
        """A change on one node bears on its whole rack, so this is apart from `written_in`."""
        return self._changes + self._table.node_version

    def count_holder(self, row: int, holdings: Iterable[str], sign: int) -> None:
        for name in holdings:
            tally(self._holders, name, row, sign)

    def count_worker(self, row: int, data: Iterable[Dataset], sign: int) -> None:
        self._changes += 1
        for each in data:
            tally(self._workers, each.name, row, sign)

    def nearness(self, demand: Demand) -> NDArray[np.int64]:
        """Return, by row, the sum over its datasets. Do not change the result."""
        return self._last_nearness(demand, self.version)

    def _nearness(self, demand: Demand, _version: int) -> NDArray[np.int64]:
        """Pods that spread do not follow each other."""
        racks = self._current_racks()
        total = np.zeros(len(racks), np.int64)
        for name, holdings in demand.data:
            own = np.zeros_like(total)
            if demand.placement is Placement.PACK:
                own[list(self._workers.get(name, ()))] = WORKED_ON
            own[[row for each in holdings for row in self._holders.get(each, ())]] = HELD
            near = np.bincount(racks, own) > 0
            near[NO_DOMAIN : NO_DOMAIN + 1] = False
            total += np.maximum(own, near[racks] * IN_THE_RACK)
        return total

    def _current_racks(self) -> NDArray[np.int64]:
        if self._racks_version != self._table.node_version:
            levels = map(self._domains.level, self._rack_labels)
            shared = [each for each in levels if each.nodes_per_domain > 1]
            rack = min(shared, key=lambda each: each.nodes_per_domain, default=None)
            self._racks = rack.domains if rack else np.zeros_like(self._table.changed_in)
            self._racks_version = self._table.node_version
        return self._racks


def tally(rows_by_name: dict[str, Counter[int]], name: str, row: int, sign: int) -> None:
    """Count one more or one less, and keep no zeros."""
    rows = rows_by_name.setdefault(name, Counter())
    rows[row] += sign
    if not rows[row]:
        del rows[row]
    if not rows:
        del rows_by_name[name]
