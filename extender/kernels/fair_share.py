"""Divides a resource among queues as KAI Scheduler does, but in integers.

Among siblings, each queue first gets its quota, as far as it wants it. The rest goes to one
priority after another, and within a priority by weight, lowered by past usage. Each queue's share
is then divided among its children in the same way. `queues.fair_share` calls `divide_tree`.

Siblings must come in order: highest priority first, then oldest, then by name. What nodes lend to
batch pods is divided as any other resource is.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from extender.kernels.queue_usage import (
    ANY_MODEL,
    ENTITLED,
    FAIR_SHARE,
    FIRST_MODEL,
    LIMIT,
    PAST_USAGE,
    QUOTA,
    REQUESTED,
    RETAINED,
    WEIGHT,
)
from extender.model.queue import UNLIMITED
from extender.model.resources import MILLI

USAGE_SCALE = 1 << 24
"""The value of `PAST_USAGE` for a queue that has had the whole cluster."""

_MAX_WEIGHT_SUM = 1 << 31
_FRACTION_STEPS = 1 << 20

_Ints = NDArray[np.int64]


@njit(cache=True, nogil=True)
def _effective_weights(
    effective: _Ints, need: _Ints, weight: _Ints, past_usage: _Ints, strength_milli: int
) -> int:
    """Fill `effective` with the weights of the queues that want more, and return their sum.

    They are scaled down so that the square of the sum does not overflow.
    """
    total = used = 0
    for queue in range(len(need)):
        effective[queue] = weight[queue] if need[queue] > 0 else 0
        total += effective[queue]
        if effective[queue] > 0:
            used += past_usage[queue]
    if strength_milli and used:
        weights, total = total, 0
        for queue in range(len(need)):
            part = effective[queue] * USAGE_SCALE // weights
            effective[queue] = max(part + strength_milli * (part - past_usage[queue]) // MILLI, 0)
            total += effective[queue]
    while total >= _MAX_WEIGHT_SUM:
        total = 0
        for queue in range(len(need)):
            effective[queue] = (effective[queue] + 1) // 2
            total += effective[queue]
    return total


@njit(cache=True, nogil=True)
def _run_round(
    left: int, unit: int, need: _Ints, effective: _Ints, total: int, fraction: _Ints
) -> tuple[int, bool]:
    """Offer each queue its part in whole units. Return the rest, and whether any took less."""
    each, rest = divmod(left, total)
    declined = False
    for queue in range(len(need)):
        if not effective[queue]:
            continue
        more, below = divmod(rest * effective[queue], total)
        offer = each * effective[queue] + more
        if need[queue] <= offer:
            declined |= need[queue] < offer or below > 0
            grant, fraction[queue] = need[queue], 0
        else:
            part = offer % unit
            grant = offer - part
            if part or below:
                fraction[queue] = part * _FRACTION_STEPS + below * _FRACTION_STEPS // total + 1
        need[queue] -= grant
        left -= grant
    return left, declined


@njit(cache=True, nogil=True)
def _round_up(left: int, unit: int, need: _Ints, fraction: _Ints) -> int:
    """Give a unit each to the queues with the largest fractions. Returns the rest.

    Bisecting for the smallest fraction that gets one is cheaper than sorting, also to compile.
    """
    low, high = 0, unit * _FRACTION_STEPS
    while low < high:
        middle, asked = (low + high) // 2, 0
        for queue in range(len(need)):
            if fraction[queue] > middle:
                asked += min(unit, need[queue])
        low, high = (low, middle) if asked <= left else (middle + 1, high)
    for tied in (False, True):
        for queue in range(len(need)):
            if fraction[queue] and (fraction[queue] == low if tied else fraction[queue] > low):
                grant = min(unit, left, need[queue])
                need[queue] -= grant
                left -= grant
    return left


@njit(cache=True, nogil=True)
def _end_of_tier(priority: _Ints, start: int) -> int:
    end = start + 1
    while end < len(priority) and priority[end] == priority[start]:
        end += 1
    return end


@njit(
    "int64[::1](int64, int64, int64[::1], int64[::1], int64[::1], int64[::1], int64[::1], int64)",
    cache=True,
    nogil=True,
)
def divide(
    total: int,
    unit: int,
    quota: _Ints,
    cap: _Ints,
    weight: _Ints,
    priority: _Ints,
    past_usage: _Ints,
    strength_milli: int,
) -> _Ints:
    """Return the shares of one set of siblings. `cap` is the lesser of demand and limit.

    Quotas come first, and are not scaled down if they exceed the total. Unlike KAI's, the last step
    stops at the cap too.
    """
    scratch, left = np.zeros((3, len(cap)), np.int64), total
    need, effective, fraction = scratch[0], scratch[1], scratch[2]
    for queue in range(len(cap)):
        grant = min(total if quota[queue] == UNLIMITED else quota[queue], cap[queue])
        need[queue] = cap[queue] - grant
        left -= grant
    for rounding_up in (False, True):
        start = 0
        while start < len(cap) and left > 0:
            tier = slice(start, _end_of_tier(priority, start))
            start, again = tier.stop, not rounding_up
            while again and left > 0:
                weight_sum = _effective_weights(
                    effective[tier], need[tier], weight[tier], past_usage[tier], strength_milli
                )
                if not weight_sum:
                    break
                left, again = _run_round(
                    left, unit, need[tier], effective[tier], weight_sum, fraction[tier]
                )
            if rounding_up:
                left = _round_up(left, unit, need[tier], fraction[tier])
    shares = np.empty(len(cap), np.int64)
    for queue in range(len(cap)):
        shares[queue] = cap[queue] - need[queue]
    return shares


@njit(
    "void(int64[:, :, ::1], int64, int64, int64,"
    " int64[::1], int64[::1], int64[::1], int64[::1], int64)",
    cache=True,
    nogil=True,
)
def divide_tree(
    matrix: _Ints,
    resource: int,
    total: int,
    unit: int,
    rows: _Ints,
    edges: _Ints,
    parents: _Ints,
    priorities: _Ints,
    strength_milli: int,
) -> None:
    """Fill in `FAIR_SHARE` and `ENTITLED` for one resource. See `QueueTree.rows` and `edges`."""
    figures = matrix[:, resource]
    for number in range(len(edges) - 1):
        siblings = rows[edges[number] : edges[number + 1]]
        inputs = np.empty((5, len(siblings)), np.int64)
        quota, cap, weight, priority, past_usage = (
            inputs[0],
            inputs[1],
            inputs[2],
            inputs[3],
            inputs[4],
        )
        for at, row in enumerate(siblings):
            requested = figures[REQUESTED, row]
            if resource >= FIRST_MODEL:
                requested += matrix[REQUESTED, ANY_MODEL, row]
            cap[at] = min(max(requested, figures[RETAINED, row]), figures[LIMIT, row])
            quota[at], weight[at] = figures[QUOTA, row], figures[WEIGHT, row]
            priority[at], past_usage[at] = priorities[row], figures[PAST_USAGE, row]
        parent = parents[siblings[0]]
        pool = figures[FAIR_SHARE, parent] if parent >= 0 else total
        shares = divide(pool, unit, quota, cap, weight, priority, past_usage, strength_milli)
        for at, row in enumerate(siblings):
            figures[FAIR_SHARE, row] = shares[at]
            figures[ENTITLED, row] = min(figures[LIMIT, row], max(quota[at], shares[at]))
