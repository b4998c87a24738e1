"""Sets of nodes as a bit per row, which can be compared and used as keys."""

from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray


def in_node_set(node_set: bytes, rows: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Mark the rows that are in the set."""
    return _unpacked(node_set, rows)[rows].view(np.bool_)


def updated_node_set(
    node_set: bytes, *, add: NDArray[np.int32], remove: NDArray[np.int32]
) -> bytes:
    """Return a changed copy. A row that is both added and removed is left out."""
    marks = _unpacked(node_set, np.concatenate([add, remove]))
    marks[add] = True
    marks[remove] = False
    return np.packbits(marks).tobytes().rstrip(b"\0")


def union_of(one: bytes, other: bytes) -> bytes:
    return bytes(a | b for a, b in zip_longest(one, other, fillvalue=0))


def _unpacked(node_set: bytes, rows: NDArray[np.int32]) -> NDArray[np.uint8]:
    # `unpackbits` pads with zeros, but not if its input is empty.
    bits = np.frombuffer(node_set or b"\0", np.uint8)
    return np.unpackbits(bits, count=max(int(rows.max(initial=0)) + 1, 8 * len(bits)))
