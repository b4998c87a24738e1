"""Measure a JSON text without decoding it, piece by piece as it arrives.

Decoded, a tiny value takes twenty times its bytes, so what is too large must be found before.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

_QUOTE, _BACKSLASH, _COMMA, _SPACE = b'"\\, '
_OPEN_LIST, _CLOSE_LIST, _OPEN_MAP, _CLOSE_MAP = b"[]{}"
_BETWEEN, _BEFORE_ENTRY, _IN_STRING, _AFTER_BACKSLASH = range(4)
_STATE_WORDS = 5

_BYTES = types.Array(types.uint8, 1, "C", readonly=True)


class Extent(NamedTuple):
    """The size of a JSON value."""

    depth: int
    width: int
    """The entries of the longest list or map."""
    values: int
    """The entries of all lists and maps together."""


class Gauge:
    """Measures one JSON text. Any bytes may be fed, but only valid JSON has a meaningful size."""

    def __init__(self, max_depth: int) -> None:
        """Measuring ends at the first level past `max_depth`."""
        self._state = np.zeros(_STATE_WORDS, np.int64)
        self._entries = np.zeros(max_depth + 1, np.int64)

    def feed(self, piece: bytes | memoryview) -> Extent:
        """Return the extent of all the pieces so far."""
        return Extent(*_advance(np.frombuffer(piece, np.uint8), self._state, self._entries))


@njit((_BYTES, types.int64[::1], types.int64[::1]), cache=True)
def _advance(
    piece: NDArray[np.uint8], state: NDArray[np.int64], entries: NDArray[np.int64]
) -> tuple[int, int, int]:
    """Scan one piece. `entries` counts those of the list or map that is open at each level."""
    mode, level, depth, width, values = state[0], state[1], state[2], state[3], state[4]
    for byte in piece[: len(piece) if depth < len(entries) else 0]:
        if mode == _IN_STRING:
            mode = _BETWEEN if byte == _QUOTE else _AFTER_BACKSLASH if byte == _BACKSLASH else mode
        elif mode == _AFTER_BACKSLASH:
            mode = _IN_STRING
        elif byte in (_CLOSE_LIST, _CLOSE_MAP):
            mode, level = _BETWEEN, max(level - 1, 0)
        elif byte > _SPACE:
            if mode == _BEFORE_ENTRY:
                entries[level] += 1
                width, values = max(width, entries[level]), values + 1
            mode = _IN_STRING if byte == _QUOTE else _BEFORE_ENTRY if byte == _COMMA else _BETWEEN
            if byte in (_OPEN_LIST, _OPEN_MAP):
                mode, level, depth = _BEFORE_ENTRY, level + 1, max(depth, level + 1)
                if level == len(entries):
                    break
                entries[level] = 0
    state[0], state[1], state[2], state[3], state[4] = mode, level, depth, width, values
    return depth, width, values
