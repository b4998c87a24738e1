"""Requests against what is free: CPU, memory, whole GPUs, pod slots and extended resources.

There is no `freed_by`: the victim search is built on resource totals, and sums them itself.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation, AllocationState
from extender.index.node_info import NodeInfo
from extender.kernels.fit import copies_that_fit, shortages
from extender.model.pod import HOLDER_POD_SHAPE
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, GPU, MEMORY, PODS, Amounts
from extender.placement.context import RuleContext, request_arrays
from extender.placement.rule import Rule, Verdicts

# By kind of shortage: held, busy, too small.
_CODES = {
    GPU: (Refusal.HELD, Refusal.GPUS_BUSY, Refusal.TOO_FEW_GPUS),
    CPU: (Refusal.HELD, Refusal.NOT_ENOUGH_CPU, Refusal.NOT_ENOUGH_CPU),
    MEMORY: (Refusal.HELD, Refusal.NOT_ENOUGH_MEMORY, Refusal.NOT_ENOUGH_MEMORY),
    BATCH_CPU: (Refusal.HELD, Refusal.NOT_ENOUGH_LENT, Refusal.NOT_ENOUGH_LENT),
    BATCH_MEMORY: (Refusal.HELD, Refusal.NOT_ENOUGH_LENT, Refusal.NOT_ENOUGH_LENT),
    PODS: (Refusal.HELD, Refusal.TOO_MANY_PODS, Refusal.TOO_MANY_PODS),
}
_OTHER = (Refusal.HELD, Refusal.NOT_ENOUGH_OTHER, Refusal.NOT_ENOUGH_OTHER)


def _check(context: RuleContext) -> Verdicts:
    """Refuse a node with less of any resource than the pod requests, counting holds as used.

    Too small, too busy and held are different answers: they tell a user whether to wait.
    """
    table, shape = context.table, context.shape
    known = _CODES | {each.resource: _CODES[GPU] for each in shape.counted_gpus}
    codes = np.array([known.get(name, _OTHER) for name, _ in shape.requests], np.uint8)
    columns, needs = request_arrays(table, shape)
    return shortages(
        context.rows, table.capacity, table.free_of_bound, table.free, columns, needs, codes
    )


def _max_copies(context: RuleContext) -> NDArray[np.int64]:
    table = context.table
    return copies_that_fit(context.rows, table.free, *request_arrays(table, context.shape))


def _still_holds(node_info: NodeInfo, hold: Allocation) -> bool:
    overbooked = [name for name, _ in _requests(node_info, hold) if node_info.free_signed(name) < 0]
    if not overbooked:
        return True
    taken = Counter(node_info.used)
    for each in (*node_info.ahead_of(hold), hold):
        if each.state is not AllocationState.BOUND:
            for name, amount in _requests(node_info, each):
                taken[name] += amount
    return all(taken[name] <= node_info.capacity.get(name, 0) for name in overbooked)


def _requests(node_info: NodeInfo, hold: Allocation) -> Amounts:
    """Return what a hold takes, with the holder pods that would be created for it."""
    shape = hold.pod.shape
    return shape.requests + HOLDER_POD_SHAPE.requests * node_info.holder_pods_needed_by(hold)


ENOUGH_RESOURCES = Rule(_check, max_copies=_max_copies, still_holds=_still_holds)
