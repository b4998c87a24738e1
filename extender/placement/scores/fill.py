"""Packing and spreading, by GPUs for a pod that has any and otherwise by CPU."""

import numpy as np
from numpy.typing import NDArray

from extender.index.table import ABSENT_COLUMN, CPU_COLUMN, GPU_COLUMN, MILLI_COLUMN
from extender.kernels.cards import LEFT, OPENED
from extender.placement.candidates import Candidates


def shared_cards(candidates: Candidates) -> NDArray[np.int64] | None:
    """Minus the whole GPUs that a sharer would open."""
    return -candidates.seating[OPENED] if candidates.demand.share else None


def pack_cards(candidates: Candidates) -> NDArray[np.int64] | None:
    """Minus the thousandths that a sharer would leave on its cards."""
    return -candidates.seating[LEFT] if candidates.demand.share else None


def pack(candidates: Candidates) -> NDArray[np.int64]:
    """Minus what is free: the tightest fit leaves the largest gaps whole."""
    return -candidates.free(_column(candidates))


def in_use(candidates: Candidates) -> NDArray[np.uint8]:
    """1 for a node that is partly taken, so that of two equal gaps the empty node stays empty."""
    column = _column(candidates)
    return (candidates.free(column) < candidates.capacity(column)).view(np.uint8)


def spread(candidates: Candidates) -> NDArray[np.int64]:
    """The share of the node that is free, in thousandths."""
    column = _column(candidates)
    share = candidates.free(column) / np.maximum(candidates.capacity(column), 1)
    return (share * 1000).astype(np.int64)


def _column(candidates: Candidates) -> int:
    demand = candidates.demand
    if demand.gpu_steps:
        return GPU_COLUMN
    if demand.devices:
        return candidates.table.columns.get(demand.devices[0].resource, ABSENT_COLUMN)
    return MILLI_COLUMN if demand.share else CPU_COLUMN
