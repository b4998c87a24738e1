"""Pick the best few nodes without sorting them all."""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit("int64[::1](int64[:, ::1], uint8[::1], int64)", cache=True, nogil=True)
def best_few(
    parts: NDArray[np.int64], verdicts: NDArray[np.uint8], limit: int
) -> NDArray[np.int64]:
    """Return the positions of the best `limit` nodes whose verdict is 0, best first.

    `parts` has a column per node. Columns compare row by row, higher first; of two equal
    columns the earlier wins.
    """
    best = np.empty(limit + 1, np.int64)
    kept = 0
    for at in range(len(verdicts)):
        if verdicts[at]:
            continue
        place = kept
        while place > 0:
            rival, part = best[place - 1], 0
            while part < len(parts) and parts[part, at] == parts[part, rival]:
                part += 1
            if part == len(parts) or parts[part, at] < parts[part, rival]:
                break
            best[place] = rival
            place -= 1
        best[place] = at
        kept = min(kept + 1, limit)
    return best[:kept].copy()
