"""Whether a request fits, over matrices with a row per node and a column per resource."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

# Kinds of shortage, mildest first: holds end by themselves, pods can leave, a node cannot grow.
HELD, BUSY, TOO_SMALL = range(3)

MAX_COPIES = 1 << 16
"""More than any gang has members, and few enough that sums cannot overflow."""


@njit(
    "uint8[::1](int32[::1], int64[:, ::1], int64[:, ::1], int64[:, ::1],"
    " int64[::1], int64[::1], uint8[:, ::1])",
    cache=True,
    nogil=True,
)
def shortages(
    rows: NDArray[np.int32],
    capacity: NDArray[np.int64],
    free_of_bound: NDArray[np.int64],
    free: NDArray[np.int64],
    columns: NDArray[np.int64],
    needs: NDArray[np.int64],
    codes: NDArray[np.uint8],
) -> NDArray[np.uint8]:
    """Return `codes[request, kind]` for each node's worst shortage, or 0 where all fits.

    The pod needs `needs[request]` of the resource in `columns[request]`. Among equally bad
    shortages, the first request wins.
    """
    verdicts = np.zeros(len(rows), np.uint8)
    for at, row in enumerate(rows):
        worst = -1
        for request in range(len(columns)):
            column, need = columns[request], needs[request]
            if free[row, column] >= need:
                continue
            if capacity[row, column] < need:
                kind = TOO_SMALL
            elif free_of_bound[row, column] < need:
                kind = BUSY
            else:
                kind = HELD
            if kind > worst:
                worst, verdicts[at] = kind, codes[request, kind]
    return verdicts


@njit(
    "boolean[::1](int32[::1], int64[:, ::1], int64[:, ::1], int64[::1], int64[::1])",
    cache=True,
    nogil=True,
)
def reaches_into_holds(
    rows: NDArray[np.int32],
    free_of_bound: NDArray[np.int64],
    free: NDArray[np.int64],
    columns: NDArray[np.int64],
    needs: NDArray[np.int64],
) -> NDArray[np.bool_]:
    """Mark the nodes where the request would reach into capacity that is held."""
    reaches = np.zeros(len(rows), np.bool_)
    for at, row in enumerate(rows):
        for request in range(len(columns)):
            left = free[row, columns[request]]
            if left < needs[request] and left < free_of_bound[row, columns[request]]:
                reaches[at] = True
    return reaches


@njit("int64[::1](int32[::1], int64[:, ::1], int64[::1], int64[::1])", cache=True, nogil=True)
def copies_that_fit(
    rows: NDArray[np.int32],
    free: NDArray[np.int64],
    columns: NDArray[np.int64],
    needs: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Count how many times the request fits on each node, up to `MAX_COPIES`."""
    copies = np.zeros(len(rows), np.int64)
    for at, row in enumerate(rows):
        # Dividing is most of the cost, and most nodes are short of something.
        request = 0
        while request < len(columns) and free[row, columns[request]] >= needs[request]:
            request += 1
        if request == len(columns):
            copies[at] = MAX_COPIES
            for request in range(len(columns)):
                copies[at] = min(copies[at], free[row, columns[request]] // needs[request])
    return copies
