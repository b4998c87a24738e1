"""Which nodes have a copy of each dataset, and where pods are using it.

`Index` keeps the counts current as nodes and allocations change. The data score reads `nearness`,
which prefers a node with a copy, then one where a pod uses the data, then any in a rack with
either.
"""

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
"""How near a node is to one dataset. Higher is nearer."""


class DataLocality:
    """For each dataset, the rows that store it and the rows whose pods use it."""

    def __init__(
        self, table: NodeTable, domains: NetworkDomains, rack_labels: Iterable[str]
    ) -> None:
        """Of `rack_labels`, the one whose domains are smallest is taken to name the rack."""
        self._table, self._domains = table, domains
        self._rack_labels = tuple(rack_labels)
        self._stored: dict[str, Counter[int]] = {}
        self._users: dict[str, Counter[int]] = {}
        self._changes = 0
        self._racks, self._racks_version = np.zeros(0, np.int64), -1
        self._last_nearness = lru_cache(maxsize=1)(self._nearness)

    @property
    def version(self) -> int:
        """A number that rises when any nearness may have changed.

        A change on one node affects its whole rack, so `NodeTable.written_in` cannot tell.
        """
        return self._changes + self._table.node_version

    def count_local_data(self, row: int, local_names: Iterable[str], sign: int) -> None:
        """Add (+1) or remove (-1) the data that a node stores."""
        for name in local_names:
            count_row(self._stored, name, row, sign)

    def count_user(self, row: int, data: Iterable[PodDataset], sign: int) -> None:
        """Add (+1) or remove (-1) a pod that uses these datasets on a node."""
        self._changes += 1
        for each in data:
            count_row(self._users, each.name, row, sign)

    def nearness(self, shape: PodShape) -> NDArray[np.int64]:
        """Return each row's nearness, summed over the pod's datasets. Do not change the result."""
        return self._last_nearness(shape, self.version)

    def _nearness(self, shape: PodShape, _version: int) -> NDArray[np.int64]:
        """Compute `nearness`. A pod that spreads is not drawn to other users of its data."""
        racks = self._current_racks()
        total = np.zeros(len(racks), np.int64)
        for name, local_names in shape.data:
            own = np.zeros_like(total)
            if shape.placement is PlacementStrategy.PACK:
                own[list(self._users.get(name, ()))] = IN_USE
            own[[row for each in local_names for row in self._stored.get(each, ())]] = ON_THE_NODE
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
    """Add `sign` to a name's count on a row, and drop the entries that reach zero."""
    rows = rows_by_name.setdefault(name, Counter())
    rows[row] += sign
    if not rows[row]:
        del rows[row]
    if not rows:
        del rows_by_name[name]
