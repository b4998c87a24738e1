"""Estimates, for every node at once, what it would cost to make room there.

Preemption uses the estimate to choose the nodes on which to look for actual victims.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from extender.kernels.fit import MAX_COPIES

TIER, WORK, PLACES = range(3)


@njit(cache=True, nogil=True)
def _copies(free: NDArray[np.int64], need: NDArray[np.int64]) -> int:
    copies = MAX_COPIES
    for resource in range(len(need)):
        if need[resource]:
            copies = min(copies, free[resource] // need[resource])
    return max(copies, 0)


@njit(
    "int64[:, ::1](int64[::1], int64[:, ::1], int64[::1], int64[::1], int64[:, ::1], int64[::1])",
    cache=True,
    nogil=True,
)
def preemption_costs(
    rows: NDArray[np.int64],
    amounts: NDArray[np.int64],
    tiers: NDArray[np.int64],
    works: NDArray[np.int64],
    free_signed: NDArray[np.int64],
    need: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Return `TIER`, `WORK` and `PLACES` by row, for taking possible victims off their nodes.

    `rows`, `amounts`, `tiers` and `works` describe those pods, cheapest first. For each node, the
    result has the highest tier and the work lost until one more `need` fits, and how many more fit
    once all are gone. Where one fits already, a link or a port may be what is missing, so any
    victim there counts as making one place.
    """
    costs = np.zeros((len(free_signed), 3), np.int64)
    before = np.full(len(free_signed), -1)
    free = np.empty((len(free_signed), len(need)), np.int64)
    for pod, row in enumerate(rows):
        if before[row] < 0:
            for resource in range(len(need)):
                free[row, resource] = free_signed[row, resource]
            before[row] = _copies(free[row], need)
        if not costs[row, PLACES]:
            costs[row, TIER] = tiers[pod]
            costs[row, WORK] += works[pod]
        for resource in range(len(need)):
            free[row, resource] += amounts[pod, resource]
        costs[row, PLACES] = max(_copies(free[row], need) - before[row], min(before[row], 1))
    return costs
