"""The idle GPUs that Berth refuses to every pod, for the sake of an unhealthy or unguarded one.

They are not free: the GPU totals, explanations and fair shares all leave them out.
"""

import numpy as np
from numpy.typing import NDArray

from extender.index.node_info import NodeInfo
from extender.index.node_table import GPU_COLUMN, MILLI_COLUMN, NodeTable
from extender.model.gpus import gpu_units
from extender.model.refusal import Refusal
from extender.model.resources import GPU, MILLI
from extender.model.telemetry import GPU_HEALTH

_BLOCKS = np.isin(np.arange(256), (Refusal.GPU_SICK, Refusal.NO_READING))
"""By GPU health's verdict. The wait for the first readings is too short to count."""


class RefusedGpus:
    """What each node has of those GPUs. `Index` calls `write` with each write of a node's row."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._milli = table.new_column(0, np.int64)
        """The unbound whole GPUs of an unsafe node, and the room on shared GPUs that are closed."""

    def write(self, node_info: NodeInfo) -> None:
        milli = 0
        if node_info.shared.gpus:
            units = sum(max(gpu.free_units, 0) for gpu in node_info.shared.gpus if gpu.closed)
            milli = units * MILLI // gpu_units(node_info.kind.memory_mib)
        if node_info.unsafe:
            milli += MILLI * max(node_info.capacity.get(GPU, 0) - node_info.used.get(GPU, 0), 0)
        self._milli.values[node_info.row] = milli

    def rows(self) -> NDArray[np.intp]:
        """Return the rows that may have any. There are usually few."""
        found: NDArray[np.bool_] = self._milli.values != 0
        if health := self._table.policy_columns.get(GPU_HEALTH):
            found |= health.verdicts.values != 0
        return np.flatnonzero(found)

    def milli(self, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        """Return how many thousandths of a GPU those are on each of these rows."""
        unbound = self._table.free_of_bound[rows, MILLI_COLUMN]
        milli = np.minimum(self._milli.values[rows], unbound)
        return np.asarray(np.where(self._blocked(rows), unbound, milli))

    def usable(self) -> NDArray[np.int64]:
        """Return a copy of `NodeTable.free` without these GPUs."""
        table, rows = self._table, self.rows()
        free = table.free.copy()
        free[rows, MILLI_COLUMN] = np.maximum(free[rows, MILLI_COLUMN] - self.milli(rows), 0)
        free[rows[table.unsafe[rows]], GPU_COLUMN] = 0
        resources = {name for kind in table.kind_numbers for name, _ in kind.milli_by_resource}
        for name in resources & table.columns.keys():
            free[rows[self._blocked(rows)], table.columns[name]] = 0
        return free

    def _blocked(self, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Mark the rows on which GPU health refuses every pod with GPUs."""
        health = self._table.policy_columns.get(GPU_HEALTH)
        return _BLOCKS[health.verdicts.values[rows]] if health else np.zeros(len(rows), np.bool_)
