import numpy as np
from numpy.typing import NDArray

from extender.kernels.fit import shortages
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, GPU, MEMORY, PODS
from extender.placement.candidates import Candidates, request_arrays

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


def enough_resources(candidates: Candidates) -> NDArray[np.uint8]:
    """Refuse a node with less of any resource than the pod requests, counting holds as used.

    Too small, too busy and held are different answers: they tell a user whether to wait.
    """
    table, demand = candidates.table, candidates.demand
    known = _CODES | {each.resource: _CODES[GPU] for each in demand.devices}
    codes = np.array([known.get(name, _OTHER) for name, _ in demand.requests], np.uint8)
    columns, needs = request_arrays(table, demand)
    return shortages(
        candidates.rows, table.capacity, table.unused, table.free, columns, needs, codes
    )
