"""Network domains, such as racks, blocks and zones: sets of nodes that share a label's value.

Gang placement, pod affinity and volumes ask for a level by its labels, and get each node's domain
as a number. Levels are made on demand, and catch up with the nodes that changed since their last
use.
"""

from collections.abc import Mapping
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from extender.index.label_columns import admitted
from extender.index.node_table import NodeTable, grown
from extender.model.caches import bounded_cache
from extender.model.constraints import Requirement

NO_DOMAIN = 0


class DomainLevel:
    """One level of the network, which numbers each node's domain.

    The last of `labels` names the level. The others are the levels above it, so that two blocks may
    each have a rack called `1`.
    """

    def __init__(self, labels: tuple[str, ...]) -> None:
        self.domains = np.zeros(0, np.int64)
        """By row. `NO_DOMAIN` for a node that lacks the label."""
        self.domain_count = 0
        self.nodes_per_domain = 0.0
        """The mean size of a domain."""
        self._labels = labels
        self._numbers: dict[str, int] = {}
        """By the label's value, after those of the labels above it."""
        self._node_version = 0

    def totals(
        self, *by_row: Mapping[int, int], only: NDArray[np.bool_] | None = None
    ) -> NDArray[np.int64]:
        """Sum counts by domain, of all rows or `only` the marked ones. `NO_DOMAIN` gets 0."""
        size = sum(map(len, by_row))
        rows = np.fromiter(chain.from_iterable(by_row), np.intp, size)
        counts = np.fromiter(chain.from_iterable(each.values() for each in by_row), np.int64, size)
        if only is not None:
            counts *= only.take(rows)
        totals = np.bincount(self.domains.take(rows), counts, len(self._numbers) + 1)
        totals[NO_DOMAIN] = 0
        return totals.astype(np.int64)

    def meeting(self, requirement: Requirement) -> NDArray[np.bool_]:
        """Mark, by row, the nodes that meet a requirement on this level's only label."""
        return admitted(requirement, self._numbers, self.domains)

    def catch_up(self, table: NodeTable) -> None:
        """Renumber the nodes that have changed since the last call."""
        if self._node_version == table.node_version:
            return
        if len(self._numbers) > 2 * len(table.changed_in):
            # Most of these belong to nodes that are gone.
            self._numbers.clear()
            self._node_version = 0
        self.domains = grown(self.domains, len(table.changed_in) - len(self.domains))
        for row in np.flatnonzero(table.changed_in > self._node_version).tolist():
            node = table.nodes[row]
            if node and self._labels[-1] in node.labels:
                values = "\n".join(node.labels.get(label, "\0") for label in self._labels)
                self.domains[row] = self._numbers.setdefault(values, len(self._numbers) + 1)
            else:
                self.domains[row] = NO_DOMAIN
        sizes = np.bincount(self.domains)[1:]
        self.domain_count = int(np.count_nonzero(sizes))
        self.nodes_per_domain = int(sizes.sum()) / max(self.domain_count, 1)
        self._node_version = table.node_version


class NetworkDomains:
    """A cache of the levels that have been asked for."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._levels = bounded_cache(128)(DomainLevel)

    @property
    def size(self) -> int:
        """The length of an array that has an entry for each row."""
        return len(self._table.changed_in)

    def level(self, *labels: str) -> DomainLevel:
        """Return the current domains of the last label, nested in the labels before it."""
        level = self._levels(labels)
        level.catch_up(self._table)
        return level
