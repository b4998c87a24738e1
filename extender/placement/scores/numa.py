"""How near the pod's GPUs would be to its CPUs, and to the network."""

import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import GPU_COLUMN
from extender.kernels.links import DEVICES
from extender.model.pod import Strictness
from extender.placement.context import RuleContext


def numa(context: RuleContext) -> NDArray[np.uint8] | None:
    """1 where the pod would be in one NUMA zone."""
    preferred = context.shape.numa is Strictness.PREFERRED
    return context.aligned().view(np.uint8) if preferred else None


def near_nics(context: RuleContext) -> NDArray[np.int64] | None:
    """For each GPU, 2 with a NIC under its PCIe switch and 1 with one on its socket.

    A node that is large enough for the whole gang counts as its best GPUs would. Otherwise the
    members would leave it for the near GPUs of other nodes, and only then need the network.
    """
    shape = context.shape
    if not (shape.gpus and shape.gang_gpus):
        return None
    near = context.index.gpu_links.near_nics[context.table.links_id.take(context.rows)]
    predicted = np.bitwise_count(near & context.predicted_gpus[DEVICES, :, None])
    best = np.minimum(np.bitwise_count(near), min(shape.gpus, 64))
    spans_nodes = shape.gang_gpus > context.capacity(GPU_COLUMN)
    return np.asarray(np.where(spans_nodes[:, None], predicted, best).sum(axis=1), np.int64)
