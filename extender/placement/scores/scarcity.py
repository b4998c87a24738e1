"""Keep pods off what other pods need more."""

import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import MILLI_COLUMN
from extender.kernels.links import LINKED_TOUCHED
from extender.kernels.shared_gpus import OPENED
from extender.model.resources import MILLI
from extender.placement.context import RuleContext


def keep_links(context: RuleContext) -> NDArray[np.int64] | None:
    """Minus the node's largest NVLink-connected set, if the pod would take only part of a free one.

    It is coarser than `spare_links`, so that among nodes linked alike fragmentation decides.
    """
    shape = context.shape
    if not (shape.share or shape.gpus):
        return None
    taken = context.share_fit[OPENED] if shape.share else shape.gpus
    splits = (context.predicted_gpus[LINKED_TOUCHED] > taken) & (taken > 0)
    largest = context.index.gpu_links.largest_sets.take(context.table.links_id.take(context.rows))
    return np.where(splits, -largest, 0)


def spare_links(context: RuleContext) -> NDArray[np.int64] | None:
    """Minus the size of the free NVLink-connected sets that the pod would break into.

    A single GPU goes to an unlinked GPU before a pair, and a pair to a bridge before a switch.
    """
    if context.shape.share:
        return np.where(context.share_fit[OPENED], -context.predicted_gpus[LINKED_TOUCHED], 0)
    return -context.predicted_gpus[LINKED_TOUCHED] if context.shape.gpus else None


def spare_gpus(context: RuleContext) -> NDArray[np.int64] | None:
    """For a pod without GPUs: minus the free GPUs that its CPU and memory could strand.

    A batch pod strands none, since it gives way.
    """
    if context.shape.has_gpus or context.shape.qos.batch:
        return None
    return -context.free(MILLI_COLUMN) // MILLI
