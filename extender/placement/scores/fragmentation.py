"""Leave the GPUs that stay free fit for the pods that usually come."""

import numpy as np
from numpy.typing import NDArray

from extender.index.table import CPU_COLUMN, GPU_COLUMN
from extender.kernels.fragments import worth_left
from extender.model.resources import CPU, MEMORY
from extender.placement.candidates import Candidates


def fragmentation(candidates: Candidates) -> NDArray[np.int64] | None:
    """Minus what the node's free GPUs would lose in worth, in thousandths of a GPU.

    A batch pod without GPUs costs nothing, since it gives way.
    """
    table, demand = candidates.table, candidates.demand
    if demand.devices or (demand.qos.batch and not demand.has_gpus):
        return None
    asked = dict(demand.requests)
    return worth_left(
        candidates.rows,
        table.free[:, CPU_COLUMN : GPU_COLUMN + 1],
        table.capacity[:, GPU_COLUMN],
        table.card_rooms,
        table.card_marks,
        table.card_counts,
        table.memory_mib,
        table.kind,
        *candidates.mix.outlook(),
        asked.get(CPU, 0),
        asked.get(MEMORY, 0),
        demand.share.cards if demand.share else demand.gpus,
        candidates.needs,
        demand.qos.shunned,
    )
