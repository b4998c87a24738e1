"""The queues' books: one array, with a line per kind of figure, a resource, and a row per queue."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

ALLOCATED, NON_PREEMPTIBLE, RETAINED, BOUND, REQUESTED, ADMITTED, NON_PREEMPTIBLE_ADMITTED = range(
    7
)
"""What a queue and those below it have:

TAKEN   every claim; a limit applies to this
FIRM    the claims that are not preemptible; a quota is the limit of these
KEPT    pods that are not leaving, and holds for pods that are about to start
BOUND   pods on nodes
WANTED  pods that are not leaving, and those that wait
ADMITTED, FIRM_ADMITTED
        the same without those at Berth's gate: what an autoscaler would want nodes for
"""
MEASURES = 7
"""The next so many lines have the same figures without the queues below."""
QUOTA, LIMIT, NON_PREEMPTIBLE_LIMIT, WEIGHT, PAST_USAGE, FAIR_SHARE, ENTITLED = range(
    2 * MEASURES, 2 * MEASURES + 7
)
LINES = ENTITLED + 1

GPUS, MILLICORES, BYTES, ANY_MODEL, FIRST_MODEL = range(5)
"""Resources. `ANY_MODEL` has the GPUs that waiting pods would take of whichever model."""
BASIC_RESOURCES = 3

MAX_AMOUNT = 1 << 45
"""More than any node has, and little enough that sums cannot overflow."""

TOP, DETACHED = -1, -2
"""In place of a parent's row: the queue has no parent, or is not in the tree."""


@njit("void(int64[:, :, ::1], int64[::1], int64, int64, int64[:, ::1], int64)", cache=True)
def add_charge(
    matrix: NDArray[np.int64],
    parents: NDArray[np.int64],
    row: int,
    measures: int,
    charge: NDArray[np.int64],
    sign: int,
) -> None:
    """Enter a charge, which is pairs of resource and amount, under a bit mask of measures."""
    for measure in range(MEASURES):
        if measures >> measure & 1:
            for at in range(len(charge)):
                resource, amount = charge[at, 0], sign * charge[at, 1]
                matrix[MEASURES + measure, resource, row] += amount
                above = row
                while above >= 0:
                    matrix[measure, resource, above] += amount
                    above = parents[above]


@njit("int64[::1](int64[:, ::1], boolean[::1], int64[::1], int64)", cache=True, nogil=True)
def sum_over_nodes(
    amounts: NDArray[np.int64], counted: NDArray[np.bool_], kind: NDArray[np.int64], kinds: int
) -> NDArray[np.int64]:
    """Sum the counted nodes' basic resources, and then their GPUs by kind."""
    totals = np.zeros(BASIC_RESOURCES + kinds, np.int64)
    for row in range(len(counted)):
        if counted[row]:
            for resource in range(BASIC_RESOURCES):
                totals[resource] += min(amounts[row, resource], MAX_AMOUNT)
            totals[BASIC_RESOURCES + kind[row]] += amounts[row, GPUS]
    return totals
