"""Whose turn it is: each queue puts up its first waiter, and siblings compare upwards."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from extender.kernels.books import (
    BASIC,
    DETACHED,
    FIRM,
    FIRM_LIMIT,
    GPUS,
    KEPT,
    LIMIT,
    OWED,
    TAKEN,
    TOP,
)
from extender.model.queue import UNLIMITED

QUEUE, URGENCY, BIRTH, IS_FIRM, IS_CAPPED = range(BASIC, BASIC + 5)
"""A waiter's columns, after its basic resources. One that is capped has met its queue's limit."""
COLUMNS = IS_CAPPED + 1

NOBODY = -1
_GUARANTEED, _OWED, _BORROWING = range(3)

_Ints = NDArray[np.int64]


@njit(cache=True, nogil=True, inline="always")
def _ranks_before(waiters: _Ints, one: int, other: int) -> bool:
    if other == NOBODY:
        return True
    if waiters[one, URGENCY] != waiters[other, URGENCY]:
        return bool(waiters[one, URGENCY] > waiters[other, URGENCY])
    return bool(waiters[one, BIRTH] < waiters[other, BIRTH])


@njit(cache=True, nogil=True)
def _is_admitted(sheet: _Ints, parents: _Ints, waiters: _Ints, waiter: int) -> bool:
    row = waiters[waiter, QUEUE]
    while row >= 0:
        for resource in range(BASIC):
            left = sheet[LIMIT, resource, row] - sheet[TAKEN, resource, row]
            if waiters[waiter, IS_FIRM]:
                left = min(left, sheet[FIRM_LIMIT, resource, row] - sheet[FIRM, resource, row])
            if waiters[waiter, resource] > max(left, 0):
                return False
        row = parents[row]
    return True


@njit(cache=True, nogil=True, inline="always")
def _turn(
    sheet: _Ints, totals: _Ints, row: int, priority: int, waiters: _Ints, waiter: int
) -> tuple[int, int, float, float, int]:
    """Lower goes first: standing, priority, dominant share with the waiter and without, size."""
    standing, with_it, without = _GUARANTEED, 0.0, 0.0
    rationed = in_excess = False
    for resource in range(BASIC):
        kept, need = sheet[KEPT, resource, row], waiters[waiter, resource]
        owed, quota = sheet[OWED, resource, row], sheet[FIRM_LIMIT, resource, row]
        whole = max(totals[resource] if owed == UNLIMITED else owed, 1e-3)
        with_it, without = max(with_it, (kept + need) / whole), max(without, kept / whole)
        if need:
            rationed |= resource == GPUS or quota != UNLIMITED
            in_excess |= kept + need > owed
            if kept + need > quota:
                standing = _OWED
    if standing == _OWED or not rationed:
        standing = _BORROWING if in_excess else _OWED
    return standing, -priority, with_it, without, sheet[OWED, GPUS, row]


@njit(cache=True, nogil=True)
def _firsts(
    sheet: _Ints, parents: _Ints, waiters: _Ints, due: NDArray[np.bool_], heed_caps: bool
) -> tuple[_Ints, int]:
    """Return each queue's first waiter, and the first of those outside the tree."""
    first, outsider = np.full(len(parents), NOBODY), NOBODY
    for waiter in range(len(due)):
        if not due[waiter]:
            continue
        row, capped = waiters[waiter, QUEUE], heed_caps and waiters[waiter, IS_CAPPED] != 0
        if parents[row] == DETACHED:
            if _ranks_before(waiters, waiter, outsider):
                outsider = waiter
        elif capped and not _is_admitted(sheet, parents, waiters, waiter):
            due[waiter] = False
        elif _ranks_before(waiters, waiter, first[row]):
            first[row] = waiter
    return first, outsider


@njit(
    "int64(int64[:, :, ::1], int64[::1], int64[::1], int64[::1], int64[::1], int64[::1],"
    " int64[:, ::1], boolean[::1], boolean)",
    cache=True,
    nogil=True,
)
def first_in_turn(
    sheet: _Ints,
    totals: _Ints,
    rows: _Ints,
    edges: _Ints,
    parents: _Ints,
    priorities: _Ints,
    waiters: _Ints,
    due: NDArray[np.bool_],
    heed_caps: bool,
) -> int:
    """Return the due waiter that goes first, or `NOBODY`. Those still capped stop being due.

    A waiter outside the tree goes by its rank, but never ahead of a guarantee.
    """
    first, outsider = _firsts(sheet, parents, waiters, due, heed_caps)
    for family in range(len(edges) - 2, -1, -1):
        winner, best = NOBODY, (0, 0, 0.0, 0.0, 0)
        for row in rows[edges[family] : edges[family + 1]]:
            if first[row] != NOBODY:
                turn = _turn(sheet, totals, row, priorities[row], waiters, first[row])
                if winner == NOBODY or turn < best:
                    winner, best = first[row], turn
        parent = parents[rows[edges[family]]]
        if winner != NOBODY and parent != TOP:
            first[parent] = winner
        elif winner != NOBODY and (
            best[0] == _GUARANTEED or _ranks_before(waiters, winner, outsider)
        ):
            return winner
    return outsider
