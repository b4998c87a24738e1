import numpy as np
from numpy.typing import NDArray

from extender.kernels.fit import shortages
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, GPU, MEMORY, PODS
from extender.placement.context import RuleContext, request_arrays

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


def enough_resources(context: RuleContext) -> NDArray[np.uint8]:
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
