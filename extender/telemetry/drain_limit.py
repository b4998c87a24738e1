"""The cap on how many nodes one policy deschedules at once."""

import math
from collections.abc import Iterable

import numpy as np

from extender.index.cluster import Index
from extender.model.telemetry import TelemetryPolicy
from extender.telemetry.readings import Mask

_SHARE = 0.1
_LEAST_MARKED = 3
"""So that a small cluster's policy labels what it did under TAS, which has no cap."""


class DrainLimit:
    """A node that has lost pods keeps its place until it is known to have recovered.

    So a metric that is wrong everywhere cannot empty one node after another, even across outages.
    """

    def __init__(self, index: Index) -> None:
        self.taken = index.table.new_column(False, np.bool_)
        self.evicted_from = index.table.new_column(False, np.bool_)
        """Those from which pods have been evicted. They come first, however the cap changes."""
        self._index = index

    def max_nodes(self, policy: TelemetryPolicy) -> int:
        if policy.max_nodes is not None:
            return policy.max_nodes
        least = 1 if policy.evicts else _LEAST_MARKED
        return max(math.ceil(len(self._index.nodes) * _SHARE), least)

    def assign(self, most: int, suspect: Mask, wanting: Mask, occupied: Mask) -> None:
        """A node with pods to lose comes before one that has none, and has lost none."""
        taken, spent = self.taken.values, self.evicted_from.values
        taken &= suspect
        spent &= suspect
        rows = np.flatnonzero(taken | wanting | spent)
        by_name = -self._index.node_names.precedence[rows]
        order = np.lexsort((by_name, ~taken[rows], ~occupied[rows], ~spent[rows]))
        taken[:] = False
        taken[rows[order[:most]]] = True

    def restore(self, marked: Mask, spent: Iterable[str]) -> None:
        rows = self._index.node_names.rows_of(spent)
        self.evicted_from.values[rows[rows >= 0]] = True
        self.taken.values[:] = marked | self.evicted_from.values
