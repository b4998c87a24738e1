"""Sets of nodes as a bit per row, which can be compared and used as keys."""

import numpy as np
from numpy.typing import NDArray


def in_node_set(withheld: bytes, rows: NDArray[np.int32]) -> NDArray[np.bool_]:
    return _unpacked(withheld, rows)[rows].view(np.bool_)


def updated_node_set(
    withheld: bytes, *, add: NDArray[np.int32], remove: NDArray[np.int32]
) -> bytes:
    marks = _unpacked(withheld, np.concatenate([add, remove]))
    marks[add] = True
    marks[remove] = False
    return np.packbits(marks).tobytes().rstrip(b"\0")


def _unpacked(withheld: bytes, rows: NDArray[np.int32]) -> NDArray[np.uint8]:
    # Unlike any other, an empty array is not padded with zeros.
    bits = np.frombuffer(withheld or b"\0", np.uint8)
    return np.unpackbits(bits, count=max(int(rows.max(initial=0)) + 1, 8 * len(bits)))
