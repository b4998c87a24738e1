"""How much of each node's GPUs is allocated, held, free, stranded or unavailable.

`/status` and the metrics show these totals. The field names of `GpuSummary` are public.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.node_table import (
    CPU_COLUMN,
    GPU_COLUMN,
    MEMORY_COLUMN,
    MILLI_COLUMN,
    PODS_COLUMN,
)
from extender.model.gpus import MILLION
from extender.model.resources import GPU, MILLI

_COMMON_REQUESTS = 64
"""So many of the workload mix's most common requests count as usual."""

_Ints = NDArray[np.int64]


class GpuSummary(NamedTuple):
    """Thousandths of a GPU, by node row. The five arrays add up to each node's GPUs."""

    allocated: _Ints
    held: _Ints
    free: _Ints
    stranded: _Ints
    """Idle, and of no use to any usual GPU pod: too few together, a sliver, or without CPU."""
    unavailable: _Ints
    """Idle on a node that is cordoned or not ready, or refused to all for a GPU's health."""

    def totals(self) -> dict[str, int]:
        return {name: int(each.sum()) for name, each in self._asdict().items()}


def summarize_gpus(index: Index) -> GpuSummary:
    table, present = index.table, np.zeros(len(index.table.open), np.bool_)
    present[index.node_names.all_rows] = True
    free = index.refused_gpus.usable()
    whole, unbound, idle = (
        each[:, MILLI_COLUMN] * present
        for each in (table.capacity, table.free_of_bound, table.free)
    )
    usable = free[:, MILLI_COLUMN] * table.open
    stranded = _stranded(index, free, usable)
    return GpuSummary(whole - unbound, unbound - idle, usable - stranded, stranded, idle - usable)


def _stranded(index: Index, free: _Ints, idle: _Ints) -> _Ints:
    """Return the idle thousandths that even the best-suited usual request would leave unused.

    MIG slices and other vendors' GPUs are never counted as stranded.
    """
    table, mix = index.table, index.workload_mix
    seen = Counter(mix.fitted_requests()) + mix.requests_since_fit()
    requests = [request for request, _ in seen.most_common(_COMMON_REQUESTS)]
    if not requests:
        return np.zeros_like(idle)
    kinds, sizes = list(table.kind_numbers), np.maximum(table.memory_mib, 1)
    milli = np.array([dict(kind.milli_by_resource).get(GPU, MILLI) for kind in kinds])[table.kind]
    shared = np.flatnonzero(table.shared_counts)
    slots = np.arange(table.shared_free_units.shape[1]) < table.shared_counts[shared, None]
    rooms = table.shared_free_units[shared].clip(0) * slots
    gpus, slivers = free[:, GPU_COLUMN] * milli, np.zeros_like(idle)
    slivers[shared] = rooms.sum(axis=1) // sizes[shared] * MILLI // MILLION
    usable = np.zeros_like(idle)
    for each in requests:
        pods = np.minimum(
            free[:, CPU_COLUMN] // max(each.cpu, 1), free[:, MEMORY_COLUMN] // max(each.memory, 1)
        )
        pods = np.minimum(pods, free[:, PODS_COLUMN])
        accepted = np.array([not each.models or kind.model in each.models for kind in kinds])
        pods *= accepted[table.kind]
        if each.share is None:
            own = np.minimum(pods, free[:, GPU_COLUMN] // each.gpu_count) * each.gpu_count * milli
        else:
            need = each.share.mebibytes * MILLION or each.share.millionths * sizes[shared, None]
            own = gpus.copy()
            own[shared] += (rooms * (rooms >= need)).sum(axis=1) // sizes[shared] * MILLI // MILLION
            own *= pods > 0
        usable = np.maximum(usable, own)
    return np.asarray(np.minimum(gpus + slivers - usable, idle).clip(0))
