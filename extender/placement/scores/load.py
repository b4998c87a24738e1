"""With co-location, keep pods on the least loaded nodes."""

import numpy as np
from numpy.typing import NDArray

from extender.index.node_load import expected_use
from extender.index.node_table import CPU_COLUMN, MEMORY_COLUMN
from extender.model.colocation import LENDING_KEY
from extender.placement.context import RuleContext

_PAIR = slice(CPU_COLUMN, MEMORY_COLUMN + 1)


def load(context: RuleContext) -> NDArray[np.int64] | None:
    """Minus the mean share of CPU and memory that would be in use, in thousandths.

    A batch pod goes by the services' forecast peak while it runs, so a long one finds a long
    trough. Requests stand in where there is no reading. A pod with GPUs packs those instead.
    """
    table, shape, rows = context.table, context.shape, context.rows
    if shape.has_gpus or LENDING_KEY not in table.policy_columns:
        return None
    size, capacity = table.load.size.values.take(rows, 0), table.capacity[rows, _PAIR]
    services = table.load.service.values.take(rows, 0)
    if shape.qos.batch:
        peaks = table.load.cpu_peaks.values[rows, shape.qos.window]
        services[:, 0] = np.maximum(services[:, 0], peaks)
    measured = services + table.load.beyond_services(rows)
    requested = capacity - table.free[rows, _PAIR] + table.load.borrowed.values.take(rows, 0)
    used = np.where(size, measured, requested) + expected_use(shape).astype(np.float64)
    shares = (used / np.where(size, size, capacity).clip(1)).clip(0, 1000)
    return np.asarray((shares[:, 0] + shares[:, 1]) * -500, np.int64)
