from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from extender.kernels.queue_order import COLUMNS, DUE_AT, IS_AT_LIMIT, NOBODY, QUEUE, next_head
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
HEADS = st.lists(st.tuples(st.integers(0, 3), st.integers(1, 4), st.booleans()), max_size=8)


def first_slowly(queues, requests):
    keys = {}
    for number, (row, need, at_limit) in enumerate(requests):
        retained, quota, surplus, limit, priority = queues[row]
        entitled = quota + surplus
        if row not in keys and not (at_limit and retained + need > limit):
            entitlement = (retained + need > quota) + (retained + need > entitled)
            whole = entitled or Fraction(1, 1000)
            shares = (Fraction(retained + need) / whole, Fraction(retained) / whole)
            keys[row] = (entitlement, -priority, *shares, entitled, row, number)
    return min(keys.values())[-1] if keys else NOBODY


@given(queues=QUEUES, requests=HEADS)
def test_siblings_are_ordered_as_in_plain_python(queues, requests):
    matrix, heads = np.zeros((LINES, 3, 4), np.int64), np.zeros((len(requests), COLUMNS), np.int64)
    retained, quota, surplus, limit, priorities = np.array(queues, np.int64).T.copy()
    matrix[[RETAINED, ALLOCATED, NON_PREEMPTIBLE_LIMIT, ENTITLED, LIMIT], GPUS] = (
        retained,
        retained,
        quota,
        quota + surplus,
        limit,
    )
    for number, request in enumerate(requests):
        heads[number, [QUEUE, GPUS, IS_AT_LIMIT, DUE_AT]] = *request, number
    tree = (np.arange(4), np.array([0, 4]), np.full(4, TOP), priorities)
    due = np.ones(len(requests), np.bool_)

    found = next_head(matrix, np.zeros(3, np.int64), *tree, heads, due, True)

    assert found == first_slowly(queues, requests)
