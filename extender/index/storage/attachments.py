"""How many volumes of each CSI driver every node has, and how many it may have.

A volume counts once on a node, however many of the node's pods use it. The counts are brought up to
date when they are read, for the rows that the table shows as written since.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.data_locality import count_row
from extender.index.node_info import NodeInfo
from extender.index.node_table import NodeTable
from extender.model.volumes import ClaimRef

NO_LIMIT = 1 << 40


class CsiVolume(NamedTuple):
    """A volume as its driver knows it. One that is yet to be made has its claim's name."""

    driver: str
    handle: str


class DriverCounts(NamedTuple):
    """One driver's figures, by row."""

    limit: NDArray[np.int64]
    in_use: NDArray[np.int64]
    """The volumes of bound pods and of holds."""
    detaching: NDArray[np.int64]
    """Further volumes that are still attached, though no pod on the node uses them."""


class NodeVolumes(NamedTuple):
    """What other objects than pods say of one node's volumes."""

    limits: Iterable[tuple[str, int]]
    attached: set[CsiVolume]


class Attachments:
    """The counts of every driver that has a limit on some node."""

    def __init__(
        self,
        table: NodeTable,
        volume_of: Callable[[ClaimRef], CsiVolume | None],
        node_volumes: Callable[[str], NodeVolumes],
    ) -> None:
        self._table, self._volume_of, self._node_volumes = table, volume_of, node_volumes
        self._version = -1
        self._counts: dict[str, DriverCounts] = {}
        self._by_row: dict[int, set[CsiVolume]] = {}
        self._rows: dict[str, Counter[int]] = {}
        """By a volume's handle."""

    def of(self, driver: str) -> DriverCounts | None:
        """Return a driver's counts, or None if no node has had a limit for it."""
        self._catch_up()
        return self._counts.get(driver)

    def rows_using(self, volume: CsiVolume) -> list[int]:
        self._catch_up()
        return [row for row in self._rows.get(volume.handle, ()) if volume in self._by_row[row]]

    def _catch_up(self) -> None:
        table = self._table
        if self._version == table.version:
            return
        if any(len(each.limit) != len(table.written_in) for each in self._counts.values()):
            self._counts, self._version = {}, -1
        for row in np.flatnonzero(table.written_in > self._version).tolist():
            self._recount(row, table.node_infos.get(row))
        self._version = table.version

    def _recount(self, row: int, node_info: NodeInfo | None) -> None:
        for volume in self._by_row.pop(row, ()):
            count_row(self._rows, volume.handle, row, -1)
        for counts in self._counts.values():
            counts.limit[row] = NO_LIMIT
        if node_info is None or node_info.node is None:
            return
        if in_use := self._volumes_of(node_info.allocations.values()):
            self._by_row[row] = in_use
        for volume in in_use:
            count_row(self._rows, volume.handle, row, +1)
        limits, attached = self._node_volumes(node_info.node.name)
        # The volumes of a trial's victims would be detached once those had gone.
        detaching = attached - in_use - self._volumes_of(node_info.removed_in_trial.values())
        for driver, limit in limits:
            if driver not in self._counts:
                zeros = np.zeros_like(self._table.written_in)
                self._counts[driver] = DriverCounts(zeros + NO_LIMIT, zeros.copy(), zeros)
            counts = self._counts[driver]
            counts.limit[row] = limit
            counts.in_use[row] = sum(each.driver == driver for each in in_use)
            counts.detaching[row] = sum(each.driver == driver for each in detaching)

    def _volumes_of(self, allocations: Iterable[Allocation]) -> set[CsiVolume]:
        refs = (ref for allocation in allocations for ref in allocation.pod.volume_claims)
        return set(filter(None, map(self._volume_of, refs)))
