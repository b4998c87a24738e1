import numpy as np
from numpy.typing import NDArray

from extender.index.devices.links import UNKNOWN_LINKS
from extender.index.node_table import ALL_TO_ALL_NVLINK
from extender.kernels.links import LINK_CLASS
from extender.model.gpu_links import LinkClass
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext


def linked_when_required(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse a node where the GPUs that kubelet would pick are not one NVLink-connected set.

    A linked set being free is not enough: Berth does not pick the devices.
    """
    if not context.shape.needs_links:
        return None
    unlinked = context.predicted_gpus[LINK_CLASS] < int(LinkClass.CONNECTED)
    verdicts: NDArray[np.uint8] = unlinked * np.uint8(Refusal.NOT_LINKED)
    verdicts[context.table.links_id.take(context.rows) == UNKNOWN_LINKS] = Refusal.LINKS_UNKNOWN
    return verdicts


def meshed_when_required(context: RuleContext) -> NDArray[np.uint8] | None:
    """Shared and claimed GPUs are sure to be linked only where all of a node's are."""
    if not context.shape.needs_all_to_all:
        return None
    return ~context.has_trait(ALL_TO_ALL_NVLINK) * np.uint8(Refusal.NOT_LINKED)
