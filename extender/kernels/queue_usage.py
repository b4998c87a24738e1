"""The layout of the matrix that holds every figure of every queue, and the loops that fill it.

The matrix is indexed `[line, resource, row]`: a line is a kind of figure, and a row is a queue. The
first lines are *measures*, which are sums over pods. Then come the same measures without the queues
below, and last each queue's settings and shares. `extender.queues.usage` owns the matrix.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

ALLOCATED, NON_PREEMPTIBLE, RETAINED, BOUND, REQUESTED = range(5)
ADMITTED, NON_PREEMPTIBLE_ADMITTED = 5, 6
"""The measures, for a queue together with those below it:

    ALLOCATED        bound pods and all holds; the queue's limit applies to this
    NON_PREEMPTIBLE  the non-preemptible part of that; the quota is its limit
    RETAINED         ALLOCATED less pods that are leaving, and less starvation reservations
    BOUND            pods on nodes
    REQUESTED        bound pods that are not leaving, and waiting pods
    ADMITTED         REQUESTED less pods behind Berth's gate: what an autoscaler wants nodes for
    NON_PREEMPTIBLE_ADMITTED   the non-preemptible part of that
"""
MEASURES = 7
"""Line `MEASURES + measure` has a queue's own part of a measure."""
QUOTA, LIMIT, NON_PREEMPTIBLE_LIMIT, WEIGHT, PAST_USAGE, FAIR_SHARE, ENTITLED = range(
    2 * MEASURES, 2 * MEASURES + 7
)
"""The queue's settings, then what is computed for it:

    NON_PREEMPTIBLE_LIMIT  the quota, or unlimited for a resource that no quota applies to
    PAST_USAGE             its decayed part of the cluster
    FAIR_SHARE             its part of the division, which is at most what it has or requests
    ENTITLED               the greater of its quota and its fair share, within its limit
"""
UNRECLAIMABLE = ENTITLED + 1
"""The part of a queue's own BOUND that no reclaim may take."""
LINES = UNRECLAIMABLE + 1

GPUS, MILLICORES, BYTES, BATCH_MILLICORES, BATCH_BYTES, ANY_MODEL, FIRST_MODEL = range(7)
"""Resources. `ANY_MODEL` has the GPUs of waiting pods that accept any model.

From `FIRST_MODEL` on, each resource is the GPUs of one model.
"""
BASIC_RESOURCES = 5
"""GPUs, CPU and memory, and the CPU and memory that nodes lend to batch pods."""
HOST_RESOURCES = (MILLICORES, BYTES, BATCH_MILLICORES, BATCH_BYTES)
"""The basic resources but for GPUs."""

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
    """Add `sign` times a charge to a queue and its ancestors, under a bit mask of measures.

    `charge` has pairs of resource and amount.
    """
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
