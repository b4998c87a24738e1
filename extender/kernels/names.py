"""Turn kube-scheduler's JSON array of node names into rows, without making a string of each.

For thousands of names, the strings and their dictionary look-ups cost more than the decision.
The known names lie end to end in `known`; row r has `known[starts[r]:starts[r + 1]]`.
"""

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

_BYTES = types.Array(types.uint8, 1, "C", readonly=True)
_INTS = types.int32[::1]

_QUOTE, _COMMA, _OPEN, _CLOSE = b'",[]'
_MULTIPLIER = 0x2545F4914F6CDD1D


@njit(types.int64(types.int64, types.int64), cache=True, nogil=True)
def _slot(digest: int, slots: int) -> int:
    return (digest * _MULTIPLIER >> 32) & (slots - 1)


@njit(_INTS(_BYTES, _INTS), cache=True, nogil=True)
def build_slots(known: NDArray[np.uint8], starts: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return a hash table of rows, at most a quarter full. Rows with no name are left out."""
    size = 4
    while size < 4 * len(starts):
        size *= 2
    slots = np.full(size, -1, np.int32)
    for row in range(len(starts) - 1):
        if starts[row] == starts[row + 1]:
            continue
        digest = 0
        for at in range(starts[row], starts[row + 1]):
            digest = digest * 33 + known[at]
        slot = _slot(digest, size)
        while slots[slot] >= 0:
            slot = (slot + 1) & (size - 1)
        slots[slot] = row
    return slots


@njit(types.int64(_BYTES, _BYTES, _INTS, _INTS, _INTS), cache=True, nogil=True)
def scan_rows(
    text: NDArray[np.uint8],
    known: NDArray[np.uint8],
    starts: NDArray[np.int32],
    slots: NDArray[np.int32],
    rows: NDArray[np.int32],
) -> int:
    """Fill `rows` from a compact JSON array of distinct known names, and return their number.

    Returns -1 for any other text (spaces, an unknown or repeated name, another type), which is
    for a real JSON decoder. Known names hold no backslash, so an escape never matches one.
    """
    if len(text) < 4 or text[0] != _OPEN or text[-1] != _CLOSE or text[-2] != _QUOTE:
        return -1
    seen = np.zeros(len(starts), np.bool_)
    count, at = 0, 0
    while at < len(text) - 1:
        if (count and text[at] != _COMMA) or text[at + 1] != _QUOTE or at + 3 >= len(text):
            return -1
        # Unsigned positions spare numba's check for negative indices on every byte.
        begin = end = np.uint64(at + 2)
        digest = 0
        while text[end] != _QUOTE:
            digest = digest * 33 + text[end]
            end += np.uint64(1)
        slot = _slot(digest, len(slots))
        row = slots[slot]
        while row >= 0:
            if starts[row + 1] - starts[row] == np.int64(end - begin):
                start, differs = np.uint64(starts[row]), 0
                for offset in range(end - begin):
                    differs |= text[begin + offset] ^ known[start + offset]
                if not differs:
                    break
            slot = (slot + 1) & (len(slots) - 1)
            row = slots[slot]
        if row < 0 or seen[row]:
            return -1
        seen[row], rows[count] = True, row
        count, at = count + 1, int(np.int64(end)) + 1
    return count
