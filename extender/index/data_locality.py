"""Which nodes hold each dataset, and where pods are working on it."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from extender.index.network_domains import NO_DOMAIN, NetworkDomains
from extender.index.node_table import NodeTable
from extender.model.colocation import PodDataset
from extender.model.pod import PlacementStrategy, PodShape

IN_THE_RACK, IN_USE, ON_THE_NODE = 1, 2, 3


class DataLocality:
    def __init__(
        self, table: NodeTable, domains: NetworkDomains, rack_labels: Iterable[str]
    ) -> None:
        """Of `rack_labels`, the one whose domains are smallest stands for the rack."""
        self._table, self._domains = table, domains
        self._rack_labels = tuple(rack_labels)
        self._stored: dict[str, Counter[int]] = {}
        self._users: dict[str, Counter[int]] = {}
        self._changes = 0
        self._racks, self._racks_version = np.zeros(0, np.int64), -1
        self._last_nearness = lru_cache(maxsize=1)(self._nearness)

    @property
    def version(self) -> int:
        """A change on one node bears on its whole rack, so this is apart from `written_in`."""
        return self._changes + self._table.node_version

    def count_local_data(self, row: int, holdings: Iterable[str], sign: int) -> None:
        for name in holdings:
            count_row(self._stored, name, row, sign)

    def count_user(self, row: int, data: Iterable[PodDataset], sign: int) -> None:
        self._changes += 1
        for each in data:
            count_row(self._users, each.name, row, sign)

    def nearness(self, shape: PodShape) -> NDArray[np.int64]:
        """Return, by row, the sum over its datasets. Do not change the result."""
        return self._last_nearness(shape, self.version)

    def _nearness(self, shape: PodShape, _version: int) -> NDArray[np.int64]:
        """Pods that spread do not follow each other."""
        racks = self._current_racks()
        total = np.zeros(len(racks), np.int64)
        for name, holdings in shape.data:
            own = np.zeros_like(total)
            if shape.placement is PlacementStrategy.PACK:
                own[list(self._users.get(name, ()))] = IN_USE
            own[[row for each in holdings for row in self._stored.get(each, ())]] = ON_THE_NODE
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


def count_row(rows_by_name: dict[str, Counter[int]], name: str, row: int, sign: int) -> None:
    """Count one more or one less, and keep no zeros."""
    rows = rows_by_name.setdefault(name, Counter())
    rows[row] += sign
    if not rows[row]:
        del rows[row]
    if not rows:
        del rows_by_name[name]
