"""Picks the waiting work to try next, across the tree of queues.

`queues.order` describes the head of each line of waiting work. Each queue puts up its best head, by
priority and then age. Siblings are compared by `_order_key`, and the winner's head goes up to stand
for their parent.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from extender.kernels.queue_usage import (
    ALLOCATED,
    BASIC_RESOURCES,
    DETACHED,
    ENTITLED,
    GPUS,
    LIMIT,
    NON_PREEMPTIBLE,
    NON_PREEMPTIBLE_LIMIT,
    RETAINED,
    TOP,
)
from extender.model.queue import UNLIMITED

QUEUE, PRIORITY, QUEUED_AT, IS_NON_PREEMPTIBLE, IS_AT_LIMIT = range(
    BASIC_RESOURCES, BASIC_RESOURCES + 5
)
"""A head's columns, after its basic resources."""
COLUMNS = IS_AT_LIMIT + 1

NOBODY = -1
_WITHIN_QUOTA, _WITHIN_FAIR_SHARE, _BORROWING = range(3)

_Ints = NDArray[np.int64]


@njit(cache=True, nogil=True, inline="always")
def _ranks_before(heads: _Ints, one: int, other: int) -> bool:
    if other == NOBODY:
        return True
    if heads[one, PRIORITY] != heads[other, PRIORITY]:
        return bool(heads[one, PRIORITY] > heads[other, PRIORITY])
    return bool(heads[one, QUEUED_AT] < heads[other, QUEUED_AT])


@njit(cache=True, nogil=True)
def _is_within_limits(matrix: _Ints, parents: _Ints, heads: _Ints, head: int) -> bool:
    row = heads[head, QUEUE]
    while row >= 0:
        for resource in range(BASIC_RESOURCES):
            left = matrix[LIMIT, resource, row] - matrix[ALLOCATED, resource, row]
            if heads[head, IS_NON_PREEMPTIBLE]:
                left = min(
                    left,
                    matrix[NON_PREEMPTIBLE_LIMIT, resource, row]
                    - matrix[NON_PREEMPTIBLE, resource, row],
                )
            if heads[head, resource] > max(left, 0):
                return False
        row = parents[row]
    return True


@njit(cache=True, nogil=True, inline="always")
def _order_key(
    matrix: _Ints, totals: _Ints, row: int, priority: int, heads: _Ints, head: int
) -> tuple[int, int, float, float, int]:
    """Return a queue's key among its siblings, if it got this head. Lower goes first.

    The key is: entitlement, priority, dominant share with the head and without, and entitled GPUs.
    """
    entitlement, with_it, without = _WITHIN_QUOTA, 0.0, 0.0
    rationed = in_excess = False
    for resource in range(BASIC_RESOURCES):
        kept, need = matrix[RETAINED, resource, row], heads[head, resource]
        owed, quota = matrix[ENTITLED, resource, row], matrix[NON_PREEMPTIBLE_LIMIT, resource, row]
        whole = max(totals[resource] if owed == UNLIMITED else owed, 1e-3)
        with_it, without = max(with_it, (kept + need) / whole), max(without, kept / whole)
        if need:
            rationed |= resource == GPUS or quota != UNLIMITED
            in_excess |= kept + need > owed
            if kept + need > quota:
                entitlement = _WITHIN_FAIR_SHARE
    if entitlement == _WITHIN_FAIR_SHARE or not rationed:
        entitlement = _BORROWING if in_excess else _WITHIN_FAIR_SHARE
    return entitlement, -priority, with_it, without, matrix[ENTITLED, GPUS, row]


@njit(cache=True, nogil=True)
def _first_of_each_queue(
    matrix: _Ints, parents: _Ints, heads: _Ints, due: NDArray[np.bool_], heed_caps: bool
) -> tuple[_Ints, int]:
    """Return each queue's best due head, and the best of those outside the tree."""
    first, outsider = np.full(len(parents), NOBODY), NOBODY
    for head in range(len(due)):
        if not due[head]:
            continue
        row, capped = heads[head, QUEUE], heed_caps and heads[head, IS_AT_LIMIT] != 0
        if parents[row] == DETACHED:
            if _ranks_before(heads, head, outsider):
                outsider = head
        elif capped and not _is_within_limits(matrix, parents, heads, head):
            due[head] = False
        elif _ranks_before(heads, head, first[row]):
            first[row] = head
    return first, outsider


@njit(
    "int64(int64[:, :, ::1], int64[::1], int64[::1], int64[::1], int64[::1], int64[::1],"
    " int64[:, ::1], boolean[::1], boolean)",
    cache=True,
    nogil=True,
)
def next_head(
    matrix: _Ints,
    totals: _Ints,
    rows: _Ints,
    edges: _Ints,
    parents: _Ints,
    priorities: _Ints,
    heads: _Ints,
    due: NDArray[np.bool_],
    heed_caps: bool,
) -> int:
    """Return the due head that goes first, or `NOBODY`.

    With `heed_limits`, a head that is marked as at its limit, and still is, stops being due. A head
    outside the tree goes by its priority and age, but never before one within its queue's quota.
    """
    first, outsider = _first_of_each_queue(matrix, parents, heads, due, heed_caps)
    for family in range(len(edges) - 2, -1, -1):
        winner, best = NOBODY, (0, 0, 0.0, 0.0, 0)
        for row in rows[edges[family] : edges[family + 1]]:
            if first[row] != NOBODY:
                turn = _order_key(matrix, totals, row, priorities[row], heads, first[row])
                if winner == NOBODY or turn < best:
                    winner, best = first[row], turn
        parent = parents[rows[edges[family]]]
        if winner != NOBODY and parent != TOP:
            first[parent] = winner
        elif winner != NOBODY and (
            best[0] == _WITHIN_QUOTA or _ranks_before(heads, winner, outsider)
        ):
            return winner
    return outsider
