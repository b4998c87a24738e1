"""Packing and spreading, by GPUs for a pod that has any and otherwise by CPU."""

import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import ABSENT_COLUMN, CPU_COLUMN, GPU_COLUMN, MILLI_COLUMN
from extender.kernels.shared_gpus import LEFT, OPENED
from extender.placement.context import RuleContext


def shared_cards(context: RuleContext) -> NDArray[np.int64] | None:
    """Minus the whole GPUs that a sharer would open."""
    return -context.share_fit[OPENED] if context.shape.share else None


def pack_cards(context: RuleContext) -> NDArray[np.int64] | None:
    """Minus the thousandths that a sharer would leave on its GPUs."""
    return -context.share_fit[LEFT] if context.shape.share else None


def pack(context: RuleContext) -> NDArray[np.int64]:
    """Minus what is free: the tightest fit leaves the largest gaps whole."""
    return -context.free(_column(context))


def in_use(context: RuleContext) -> NDArray[np.uint8]:
    """1 for a node that is partly taken, so that of two equal gaps the empty node stays empty."""
    column = _column(context)
    return (context.free(column) < context.capacity(column)).view(np.uint8)


def spread(context: RuleContext) -> NDArray[np.int64]:
    """The share of the node that is free, in thousandths."""
    column = _column(context)
    share = context.free(column) / np.maximum(context.capacity(column), 1)
    return (share * 1000).astype(np.int64)


def _column(context: RuleContext) -> int:
    """Return the column of the resource that the pod is packed by."""
    shape = context.shape
    if shape.gpus_per_container:
        return GPU_COLUMN
    if shape.counted_gpus:
        return context.table.columns.get(shape.counted_gpus[0].resource, ABSENT_COLUMN)
    return MILLI_COLUMN if shape.has_gpus else CPU_COLUMN
