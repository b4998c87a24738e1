"""What a rule or a score is given: one demand and the nodes in question."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.table import ABSENT_COLUMN, Table
from extender.model.pod import Demand
from extender.placement.matching import Matches


class Candidates:
    """Arrays that come from here, and that rules and scores return, follow the order of `rows`.

    A result may depend only on the demand and the node's own row: `Standings` keeps it till then.
    """

    def __init__(
        self, index: Index, matches: Matches, demand: Demand, rows: NDArray[np.int32]
    ) -> None:
        self.table = index.table
        self.matches = matches
        self.demand = demand
        self.rows = rows
        self.forecast = index.wirings.forecast(
            rows, index.table.wiring, index.table.free_gpus, demand.gpu_steps
        )
        """The GPUs that the pod would get on each node, judged: see `kernels.links.forecast`."""

    def free(self, column: int) -> NDArray[np.int64]:
        return np.asarray(self.table.free[self.rows, column])

    def capacity(self, column: int) -> NDArray[np.int64]:
        return np.asarray(self.table.capacity[self.rows, column])


Rule = Callable[[Candidates], NDArray[np.uint8] | None]
"""Gives each node a `Refusal`, or 0 if it passes. None when the rule does not concern the pod."""

Score = Callable[[Candidates], NDArray[np.integer] | None]
"""Gives each node a number; higher is better. None when the score does not concern the pod."""


def request_arrays(table: Table, demand: Demand) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the columns and amounts of a demand, as the fit kernels take them."""
    columns = [table.columns.get(name, ABSENT_COLUMN) for name, _ in demand.requests]
    needs = [amount for _, amount in demand.requests]
    return np.array(columns, np.int64), np.array(needs, np.int64)
