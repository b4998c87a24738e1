"""How near the pod's GPUs would be to its CPUs, and to the network."""

import numpy as np
from numpy.typing import NDArray

from extender.index.table import GPU_COLUMN
from extender.kernels.links import DEVICES
from extender.model.pod import Need
from extender.placement.candidates import Candidates


def numa(candidates: Candidates) -> NDArray[np.uint8] | None:
    """1 where the pod would be in one NUMA zone."""
    preferred = candidates.demand.numa is Need.PREFERRED
    return candidates.aligned().view(np.uint8) if preferred else None


def near_nics(candidates: Candidates) -> NDArray[np.int64] | None:
    """For each GPU, 2 with a NIC under its PCIe switch and 1 with one on its socket.

    A node that is large enough for the whole gang counts as its best GPUs would. Otherwise the
    members would leave it for the near GPUs of other nodes, and only then need the network.
    """
    demand = candidates.demand
    if not (demand.gpus and demand.gang_gpus):
        return None
    near = candidates.wirings.near_nics[candidates.table.wiring.take(candidates.rows)]
    predicted = np.bitwise_count(near & candidates.forecast[DEVICES, :, None])
    best = np.minimum(np.bitwise_count(near), min(demand.gpus, 64))
    spans_nodes = demand.gang_gpus > candidates.capacity(GPU_COLUMN)
    return np.asarray(np.where(spans_nodes[:, None], predicted, best).sum(axis=1), np.int64)
