"""The limit on how many nodes one policy drains at once.

A policy has a few places, and drains only the nodes that have one. A node that has lost pods keeps
its place until it is known to have recovered. So a metric that is wrong everywhere cannot empty one
node after another, even across outages.
"""

import math
from collections.abc import Iterable

import numpy as np

from extender.index.cluster import Index
from extender.model.telemetry import TelemetryPolicy
from extender.telemetry.readings import Mask

_SHARE = 0.1
"""The default limit, as a part of all nodes."""
_LEAST_MARKED = 3
"""The least default for a policy that only labels, so that a small cluster acts as under TAS."""


class DrainLimit:
    """Which nodes have one of a policy's places."""

    def __init__(self, index: Index) -> None:
        self.taken = index.table.new_column(False, np.bool_)
        self.evicted_from = index.table.new_column(False, np.bool_)
        """The nodes that have lost pods. They come first, however the limit changes."""
        self._index = index

    def max_nodes(self, policy: TelemetryPolicy) -> int:
        if policy.max_nodes is not None:
            return policy.max_nodes
        least = 1 if policy.evicts else _LEAST_MARKED
        return max(math.ceil(len(self._index.nodes) * _SHARE), least)

    def assign(self, most: int, suspect: Mask, wanting: Mask, occupied: Mask) -> None:
        """Take places from nodes that are no longer `suspect`, and give out up to `most`.

        Nodes that have lost pods come first, then those `occupied` by pods to evict, then those
        that have a place already.
        """
        taken, evicted_from = self.taken.values, self.evicted_from.values
        taken &= suspect
        evicted_from &= suspect
        rows = np.flatnonzero(taken | wanting | evicted_from)
        by_name = -self._index.node_names.precedence[rows]
        order = np.lexsort((by_name, ~taken[rows], ~occupied[rows], ~evicted_from[rows]))
        taken[:] = False
        taken[rows[order[:most]]] = True

    def restore(self, marked: Mask, evicted_from: Iterable[str]) -> None:
        rows = self._index.node_names.rows_of(evicted_from)
        self.evicted_from.values[rows[rows >= 0]] = True
        self.taken.values[:] = marked | self.evicted_from.values
