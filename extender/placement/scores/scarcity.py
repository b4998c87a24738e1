"""Keep pods off what other pods need more."""

import numpy as np
from numpy.typing import NDArray

from extender.index.table import MILLI_COLUMN
from extender.kernels.cards import OPENED
from extender.kernels.links import LINKED_TOUCHED
from extender.model.resources import MILLI
from extender.placement.candidates import Candidates


def keep_links(candidates: Candidates) -> NDArray[np.int64] | None:
    """Minus the node's largest NVLink-connected set, if the pod would take only part of a free one.

    It is coarser than `spare_links`, so that among nodes wired alike fragmentation decides.
    """
    demand = candidates.demand
    if not (demand.share or demand.gpus):
        return None
    taken = candidates.seating[OPENED] if demand.share else demand.gpus
    splits = (candidates.forecast[LINKED_TOUCHED] > taken) & (taken > 0)
    largest = candidates.wirings.largest_sets.take(candidates.table.wiring.take(candidates.rows))
    return np.where(splits, -largest, 0)


def spare_links(candidates: Candidates) -> NDArray[np.int64] | None:
    """Minus the size of the free NVLink-connected sets that the pod would break into.

    A single GPU goes to an unlinked card before a pair, and a pair to a bridge before a switch.
    """
    if candidates.demand.share:
        return np.where(candidates.seating[OPENED], -candidates.forecast[LINKED_TOUCHED], 0)
    return -candidates.forecast[LINKED_TOUCHED] if candidates.demand.gpus else None


def spare_gpus(candidates: Candidates) -> NDArray[np.int64] | None:
    """For a pod without GPUs: minus the free GPUs that its CPU and memory could strand.

    A batch pod strands none, since it gives way.
    """
    if candidates.demand.has_gpus or candidates.demand.qos.batch:
        return None
    return -candidates.free(MILLI_COLUMN) // MILLI
