from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from extender.kernels.queue_order import COLUMNS, IS_AT_LIMIT, NOBODY, QUEUE, QUEUED_AT, next_head
from extender.kernels.queue_usage import (
    ALLOCATED,
    ENTITLED,
    GPUS,
    LIMIT,
    LINES,
    NON_PREEMPTIBLE_LIMIT,
    RETAINED,
    TOP,
)

SMALL = st.integers(0, 8)
QUEUES = st.lists(st.tuples(SMALL, SMALL, SMALL, SMALL, st.integers(0, 1)), min_size=4, max_size=4)
WAITERS = st.lists(st.tuples(st.integers(0, 3), st.integers(1, 4), st.booleans()), max_size=8)


def first_slowly(queues, waiters):
    turns = {}
    for number, (row, need, capped) in enumerate(waiters):
        kept, quota, surplus, limit, priority = queues[row]
        owed = quota + surplus
        if row not in turns and not (capped and kept + need > limit):
            entitlement = (kept + need > quota) + (kept + need > owed)
            whole = owed or Fraction(1, 1000)
            shares = (Fraction(kept + need) / whole, Fraction(kept) / whole)
            turns[row] = (entitlement, -priority, *shares, owed, row, number)
    return min(turns.values())[-1] if turns else NOBODY


@given(queues=QUEUES, waiters=WAITERS)
def test_siblings_take_turns_as_in_plain_python(queues, waiters):
    matrix, heads = np.zeros((LINES, 3, 4), np.int64), np.zeros((len(waiters), COLUMNS), np.int64)
    kept, quota, surplus, limit, priorities = np.array(queues, np.int64).T.copy()
    matrix[[RETAINED, ALLOCATED, NON_PREEMPTIBLE_LIMIT, ENTITLED, LIMIT], GPUS] = (
        kept,
        kept,
        quota,
        quota + surplus,
        limit,
    )
    for number, waiter in enumerate(waiters):
        heads[number, [QUEUE, GPUS, IS_AT_LIMIT, QUEUED_AT]] = *waiter, number
    tree = (np.arange(4), np.array([0, 4]), np.full(4, TOP), priorities)
    due = np.ones(len(waiters), np.bool_)

    found = next_head(matrix, np.zeros(3, np.int64), *tree, heads, due, True)

    assert found == first_slowly(queues, waiters)
