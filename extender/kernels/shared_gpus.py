"""Where a GPU share would go on each node: on the fullest shared GPUs with room, then new ones."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

OPENED, LEFT, COPIES = range(3)
"""The rows of the result: how many whole GPUs the pod would start to share, the thousandths that
would be left on its GPUs, and how many such pods the node could take."""


@njit(
    "int64[:, ::1](int32[::1], int64[:, ::1], uint8[:, ::1], int64[::1],"
    " int64[::1], int64[::1], int64[::1], int64, int64)",
    cache=True,
    nogil=True,
)
def fit_shares(
    rows: NDArray[np.int32],
    rooms: NDArray[np.int64],
    class_bits: NDArray[np.uint8],
    counts: NDArray[np.int64],
    sizes: NDArray[np.int64],
    needs: NDArray[np.int64],
    unopened: NDArray[np.int64],
    gpus: int,
    excluded_classes: int,
) -> NDArray[np.int64]:
    """Return `OPENED`, `LEFT` and `COPIES` for a pod that takes a share of each of `gpus` GPUs.

    `rooms`, `class_bits` and `counts` are the node table's arrays of shared GPUs, by row. A GPU is
    of no use if it has a bit of `excluded_classes`.

    `sizes`, `needs` and `unopened` follow `rows`: a GPU's size in units, what the pod takes of each
    GPU, and how many whole GPUs are free.
    """
    out = np.zeros((3, len(rows)), np.int64)
    for at, row in enumerate(rows):
        size, need = sizes[at], needs[at]
        lacking, left, slots = gpus, 0, unopened[at] * (size // need)
        for gpu in range(counts[row]):
            if rooms[row, gpu] >= need and not class_bits[row, gpu] & excluded_classes:
                slots += rooms[row, gpu] // need
                if lacking:
                    lacking -= 1
                    left += rooms[row, gpu] - need
        out[OPENED, at] = lacking
        out[LEFT, at] = (left + lacking * (size - need)) * 1000 // size
        # A pod has at most one share of a GPU, so `copies` pods use at most that many of each.
        low, high = 0, slots // gpus
        while low < high:
            copies = (low + high + 1) // 2
            usable = unopened[at] * min(size // need, copies)
            for gpu in range(counts[row]):
                if not class_bits[row, gpu] & excluded_classes:
                    usable += min(max(rooms[row, gpu], 0) // need, copies)
            low, high = (copies, high) if usable >= copies * gpus else (low, copies - 1)
        out[COPIES, at] = low
    return out
