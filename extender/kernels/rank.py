"""Pick the best few nodes without sorting them all."""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(
    "int64[::1](int32[::1], uint8[::1], int64[:, ::1], int64[::1], int64)", cache=True, nogil=True
)
def best_few(
    rows: NDArray[np.int32],
    verdicts: NDArray[np.uint8],
    parts: NDArray[np.int64],
    precedence: NDArray[np.int64],
    limit: int,
) -> NDArray[np.int64]:
    """Return the positions in `rows` of the best `limit` whose verdict is 0, best first.

    Nodes compare part by part and then by precedence, higher first. `verdicts` follows `rows`;
    `parts` and `precedence` are by row.
    """
    best = np.empty(limit + 1, np.int64)
    kept, count = 0, parts.shape[1]
    for at, row in enumerate(rows):
        if verdicts[at]:
            continue
        place = kept
        while place > 0:
            rival, part = rows[best[place - 1]], 0
            while part < count and parts[row, part] == parts[rival, part]:
                part += 1
            if part < count:
                if parts[row, part] < parts[rival, part]:
                    break
            elif precedence[row] < precedence[rival]:
                break
            best[place] = best[place - 1]
            place -= 1
        best[place] = at
        kept = min(kept + 1, limit)
    return best[:kept].copy()
