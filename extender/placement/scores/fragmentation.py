"""Leave the GPUs that stay free fit for the pods that usually come."""

import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import CPU_COLUMN, GPU_COLUMN
from extender.kernels.fragmentation import value_change
from extender.model.resources import CPU, MEMORY
from extender.placement.context import RuleContext


def fragmentation(context: RuleContext) -> NDArray[np.int64] | None:
    """Minus the value that the node's free GPUs would lose, in thousandths of a GPU.

    A batch pod without GPUs costs nothing, since it gives way.
    """
    table, shape = context.table, context.shape
    has_parts = shape.counted_gpus or (shape.claims and shape.claims.other_milli)
    if has_parts or (shape.qos.batch and not shape.has_gpus):
        return None
    asked = dict(shape.requests)
    class_bits, excluded_classes = context.shared_classes()
    return value_change(
        context.rows,
        table.free[:, CPU_COLUMN : GPU_COLUMN + 1],
        table.capacity[:, GPU_COLUMN],
        table.shared_free_units,
        class_bits,
        table.shared_counts,
        table.memory_mib,
        table.kind,
        *context.index.workload_mix.model(),
        asked.get(CPU, 0),
        asked.get(MEMORY, 0),
        shape.gpu_count,
        context.share_units(),
        excluded_classes,
    )
