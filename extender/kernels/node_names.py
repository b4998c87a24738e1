"""Turn kube-scheduler's JSON array of node names into rows, without making a string of each.

For thousands of names, the strings and their dictionary look-ups cost more than the decision. So a
name is known by a 64-bit digest of its bytes, read eight at a time. Comparing the bytes as well
would cost two more cache misses a name, to rule out a chance of about 1 in 10^12 that two of
5,000 names share a digest.
"""

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

_ONES = np.uint64(0x0101010101010101)
_HIGH_BITS = np.uint64(0x8080808080808080)
_QUOTES = np.uint64(0x2222222222222222)
_MIXER = np.uint64(0x2545F4914F6CDD1D)
_FIRST_NAME, _NEXT_NAME, _END = (int.from_bytes(mark, "little") for mark in (b'["', b',"', b"]"))

_WINDOWS = types.Array(types.uint64, 1, "A", readonly=True, aligned=False)


def digests_of(text: bytes | memoryview) -> NDArray[np.int64]:
    """Return a digest for each string of a compact JSON array, or none for any other text."""
    padded = b"".join((text, bytes(8)))
    return _digests(np.ndarray((len(text) + 1,), "<u8", padded, strides=(1,)))


@njit(types.int64[::1](_WINDOWS), cache=True, nogil=True)
def _digests(words: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Digest each name. `words` has the eight bytes that start at each byte, then a zero."""
    digests = np.empty(len(words) // 3 + 1, np.int64)
    count = at = 0
    while np.int64(words[at]) & 0xFFFF == (_NEXT_NAME if count else _FIRST_NAME):
        at += 2
        digest, quotes = _MIXER, np.uint64(0)
        while not quotes:
            if at >= len(words):
                return digests[:0]
            # The lowest bit of `quotes` is the high bit of the word's first quote, if it has one.
            others = words[at] ^ _QUOTES
            quotes = (others - _ONES) & ~others & _HIGH_BITS
            through_quote = quotes ^ (quotes - np.uint64(1))
            digest = (digest ^ (words[at] & through_quote)) * _MIXER
            digest = (digest ^ (digest >> np.uint64(32))) * _MIXER
            digest ^= digest >> np.uint64(29)
            at += int(np.int64((through_quote & _ONES) * _ONES >> np.uint64(56))) if quotes else 8
        digests[count] = digest
        count += 1
    return digests[: count if at == len(words) - 2 and words[at] == _END else 0]


@njit("int32[::1](int64[::1], int32[::1])", cache=True, nogil=True)
def build_slots(known: NDArray[np.int64], rows: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return a hash table of `rows`, at most a quarter full. `known` has each row's digest."""
    size = 4
    while size < 4 * len(rows):
        size *= 2
    slots = np.full(size, -1, np.int32)
    for row in rows:
        slot = known[row] & (size - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (size - 1)
        slots[slot] = row
    return slots


@njit("int32[::1](int64[::1], int64[::1], int32[::1])", cache=True, nogil=True)
def find_rows(
    digests: NDArray[np.int64], known: NDArray[np.int64], slots: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Return the distinct rows of the digests, or no rows if any is unknown.

    They come in ascending order, so that the kernels after this one read memory in sequence.
    """
    seen = np.zeros(len(known), np.bool_)
    for digest in digests:
        slot = digest & (len(slots) - 1)
        while slots[slot] >= 0 and known[slots[slot]] != digest:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            return np.empty(0, np.int32)
        seen[slots[slot]] = True
    return np.flatnonzero(seen).astype(np.int32)
