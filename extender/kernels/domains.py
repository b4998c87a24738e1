"""Chooses few domains of the network that together have enough room for a gang."""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit("int64[:, ::1](int64[::1], int64[:, ::1], int64)", cache=True, nogil=True)
def totals_by_domain(
    domains: NDArray[np.int64], room: NDArray[np.int64], count: int
) -> NDArray[np.int64]:
    """Add up the rows of `room` by their domain."""
    totals = np.zeros((count, room.shape[1]), np.int64)
    for at, domain in enumerate(domains):
        for measure in range(room.shape[1]):
            totals[domain, measure] += room[at, measure]
    return totals


@njit("boolean[::1](int64[:, ::1], int64[::1], boolean[::1], boolean)", cache=True, nogil=True)
def fewest_domains(
    room: NDArray[np.int64], need: NDArray[np.int64], taken: NDArray[np.bool_], tight: bool
) -> NDArray[np.bool_]:
    """Add domains to those `taken` until their room meets the need in every measure, or runs out.

    The domain that meets most of what is left goes next, which for one measure gives the fewest
    there can be. Of those that would meet as much, `tight` takes the smallest by the first
    measure, and otherwise the largest. Ties go to the lowest index.
    """
    chosen, left = taken.copy(), need.copy()
    for home in np.flatnonzero(taken):
        left -= room[home]
    while True:
        best, best_gain, best_size = -1, 0.0, 0
        for domain in range(len(room)):
            gain = 0.0
            for measure in range(len(need)):
                if left[measure] > 0 and not chosen[domain]:
                    gain += min(room[domain, measure], left[measure]) / need[measure]
            size = -room[domain, 0] if tight else room[domain, 0]
            if gain > best_gain or (gain == best_gain > 0 and size > best_size):
                best, best_gain, best_size = domain, gain, size
        if best < 0:
            return chosen
        chosen[best] = True
        left -= room[best]
