"""NVLink between the GPUs of a pod that requires it."""

import numpy as np

from extender.index.allocations import Allocation
from extender.index.devices.links import UNKNOWN_LINKS
from extender.index.node_info import NodeInfo
from extender.index.node_table import ALL_TO_ALL_NVLINK
from extender.kernels.links import LINK_CLASS
from extender.model.gpu_links import LinkClass
from extender.model.pod import PodShape
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext
from extender.placement.rule import PodTest, Rule, Verdicts
from extender.placement.rules.gpus import has_gpus


def _check_linked(context: RuleContext) -> Verdicts | None:
    """Refuse a node where the GPUs that kubelet would pick are not one NVLink-connected set.

    A linked set being free is not enough: without DRA, Berth does not pick the devices. So on a
    node that is only partly linked, every set that kubelet might pick must be connected.
    """
    if not context.shape.needs_links:
        return None
    unlinked = context.predicted_gpus[LINK_CLASS] < int(LinkClass.CONNECTED)
    verdicts: Verdicts = unlinked * np.uint8(Refusal.NOT_LINKED)
    verdicts[context.table.links_id.take(context.rows) == UNKNOWN_LINKS] = Refusal.LINKS_UNKNOWN
    in_doubt = np.flatnonzero((verdicts == 0) & ~context.has_flag(ALL_TO_ALL_NVLINK))
    for at, row in zip(in_doubt.tolist(), context.rows[in_doubt].tolist(), strict=True):
        if (node_info := context.table.node_infos.get(row)) and node_info.may_lack_links(
            context.shape
        ):
            verdicts[at] = Refusal.LINKS_UNCERTAIN
    return verdicts


def _still_linked(node_info: NodeInfo, hold: Allocation) -> bool:
    shape = hold.pod.shape
    if not shape.needs_links:
        return True
    return not (node_info.lacks_links(hold) or node_info.may_lack_links(shape, hold))


def _links_freed_by(_node_info: NodeInfo, shape: PodShape) -> PodTest | None:
    return has_gpus if shape.needs_links else None


def _check_all_to_all(context: RuleContext) -> Verdicts | None:
    """Refuse shared or counted GPUs a node on which not every pair of GPUs is linked.

    Berth cannot predict which of such GPUs the pod gets.
    """
    if not context.shape.needs_all_to_all:
        return None
    return ~context.has_flag(ALL_TO_ALL_NVLINK) * np.uint8(Refusal.NOT_LINKED)


LINKED_WHEN_REQUIRED = Rule(_check_linked, still_holds=_still_linked, freed_by=_links_freed_by)
ALL_TO_ALL_WHEN_REQUIRED = Rule(_check_all_to_all)
