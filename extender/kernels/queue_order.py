"""Picks the waiting work to try next, across the tree of queues.

`queues.order` describes the head of each line of waiting work. Each queue puts up its best head, by
its priority in the queue, then by how far beyond its gang's minimum it is, then by whose user last
started a job longest ago, then by due time. Siblings are compared by `_order_key`, and the winner's
head goes up to stand for their parent. A dominant share is over all basic resources, lent ones too.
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

QUEUE, QUEUE_PRIORITY, SURPLUS, LAST_TURN, DUE_AT = range(BASIC_RESOURCES, BASIC_RESOURCES + 5)
PRIORITY, IS_NON_PREEMPTIBLE, IS_AT_LIMIT = range(DUE_AT + 1, DUE_AT + 4)
"""A head's columns, after its basic resources."""
COLUMNS = IS_AT_LIMIT + 1

NOBODY = -1
_WITHIN_QUOTA, _WITHIN_FAIR_SHARE, _BORROWING = range(3)

_Ints = NDArray[np.int64]


@njit(cache=True, nogil=True, inline="always")
def _ranks_before(heads: _Ints, one: int, other: int) -> bool:
    if other == NOBODY:
        return True
    same_queue = heads[one, QUEUE] == heads[other, QUEUE]
    priority = QUEUE_PRIORITY if same_queue else PRIORITY
    if heads[one, priority] != heads[other, priority]:
        return bool(heads[one, priority] > heads[other, priority])
    if heads[one, SURPLUS] != heads[other, SURPLUS]:
        return bool(heads[one, SURPLUS] < heads[other, SURPLUS])
    if same_queue and heads[one, LAST_TURN] != heads[other, LAST_TURN]:
        return bool(heads[one, LAST_TURN] < heads[other, LAST_TURN])
    return bool(heads[one, DUE_AT] < heads[other, DUE_AT])


@njit(cache=True, nogil=True)
def _is_within_limits(matrix: _Ints, parents: _Ints, heads: _Ints, head: int) -> bool:
    row = heads[head, QUEUE]
    while row >= 0:
        for resource in range(BASIC_RESOURCES):
            left = matrix[LIMIT, resource, row] - matrix[ALLOCATED, resource, row]
            if heads[head, IS_NON_PREEMPTIBLE]:
                quota = matrix[NON_PREEMPTIBLE_LIMIT, resource, row]
                left = min(left, quota - matrix[NON_PREEMPTIBLE, resource, row])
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
    with_it = without = 0.0
    has_quota = over_quota = over_share = False
    for resource in range(BASIC_RESOURCES):
        retained, need = matrix[RETAINED, resource, row], heads[head, resource]
        entitled = matrix[ENTITLED, resource, row]
        quota = matrix[NON_PREEMPTIBLE_LIMIT, resource, row]
        whole = max(totals[resource] if entitled == UNLIMITED else entitled, 1e-3)
        with_it, without = max(with_it, (retained + need) / whole), max(without, retained / whole)
        if need:
            has_quota |= resource == GPUS or quota != UNLIMITED
            over_quota |= retained + need > quota
            over_share |= retained + need > entitled
    if has_quota and not over_quota:
        entitlement = _WITHIN_QUOTA
    else:
        entitlement = _BORROWING if over_share else _WITHIN_FAIR_SHARE
    return entitlement, -priority, with_it, without, matrix[ENTITLED, GPUS, row]


@njit(cache=True, nogil=True)
def _first_of_each_queue(
    matrix: _Ints, parents: _Ints, heads: _Ints, due: NDArray[np.bool_], heed_limits: bool
) -> tuple[_Ints, int]:
    """Return each queue's best due head, and the best of those outside the tree."""
    first, outsider = np.full(len(parents), NOBODY), NOBODY
    for head in range(len(due)):
        if not due[head]:
            continue
        row, at_limit = heads[head, QUEUE], heed_limits and heads[head, IS_AT_LIMIT] != 0
        if parents[row] == DETACHED:
            if _ranks_before(heads, head, outsider):
                outsider = head
        elif at_limit and not _is_within_limits(matrix, parents, heads, head):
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
    heed_limits: bool,
) -> int:
    """Return the due head that goes first, or `NOBODY`.

    With `heed_limits`, a head that is marked as at its limit, and still is, stops being due. A head
    outside the tree goes by its priority and age, but never before one that could reclaim from it:
    one within its queue's quota or, unless it is non-preemptible, within its fair share.
    """
    first, outsider = _first_of_each_queue(matrix, parents, heads, due, heed_limits)
    may_borrow = outsider != NOBODY and not heads[outsider, IS_NON_PREEMPTIBLE]
    yields_to = _WITHIN_FAIR_SHARE if may_borrow else _WITHIN_QUOTA
    for number in range(len(edges) - 2, -1, -1):
        winner, best = NOBODY, (0, 0, 0.0, 0.0, 0)
        for row in rows[edges[number] : edges[number + 1]]:
            if first[row] != NOBODY:
                key = _order_key(matrix, totals, row, priorities[row], heads, first[row])
                if winner == NOBODY or key < best:
                    winner, best = first[row], key
        parent = parents[rows[edges[number]]]
        if winner != NOBODY and parent != TOP:
            first[parent] = winner
        elif winner != NOBODY and (best[0] <= yields_to or _ranks_before(heads, winner, outsider)):
            return winner
    return outsider
