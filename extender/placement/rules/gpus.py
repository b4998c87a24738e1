"""GPUs beyond their number: shares of one, GPUs that are unsafe, and MPS replicas."""

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.devices.shared_gpus import is_limited
from extender.index.node_info import NodeInfo
from extender.index.node_table import AWAITS_DRIVER, CAN_SHARE, GPU_COLUMN, ONE_REPLICA
from extender.kernels.shared_gpus import COPIES, OPENED
from extender.model.node import Node
from extender.model.pod import Pod, PodShape
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext
from extender.placement.rule import PodTest, Rule, Verdicts


def has_gpus(pod: Pod) -> bool:
    return pod.shape.has_gpus


def _check_share(context: RuleContext) -> Verdicts | None:
    """Refuse a node with too few GPUs that have room for the share, or could be opened for it."""
    share = context.shape.share
    if share is None:
        return None
    # The most lasting cause is written last.
    verdicts = (context.share_fit[COPIES] == 0) * np.uint8(Refusal.NO_SHARE.value)
    if np.count_nonzero(verdicts):
        is_kept_out = (verdicts != 0) & (context.share_fit_in_any_namespace()[COPIES] > 0)
        verdicts[is_kept_out] = Refusal.OTHER_NAMESPACE.value
    if share.mebibytes:
        small = context.table.memory_mib.take(context.rows) < share.mebibytes
        verdicts[small] = Refusal.GPU_TOO_SMALL.value
    verdicts[~context.has_flag(CAN_SHARE)] = Refusal.CANNOT_SHARE.value
    if context.table.any_flags & AWAITS_DRIVER:
        verdicts[context.has_flag(AWAITS_DRIVER)] = Refusal.DRIVER_UPGRADE.value
    verdicts[context.capacity(GPU_COLUMN) < share.gpu_count] = Refusal.TOO_FEW_GPUS.value
    return np.asarray(verdicts)


def _max_shares(context: RuleContext) -> NDArray[np.int64] | None:
    return context.share_fit[COPIES] if context.shape.share else None


def _still_has_share(node_info: NodeInfo, hold: Allocation) -> bool:
    """Say whether each of the hold's GPUs is open and has room, leaving out later sharers."""
    shape, node, kind = hold.pod.shape, node_info.node, node_info.kind
    if shape.share is None:
        return True
    if not (node and node.can_share and shape.share_fits(kind)):
        return False
    if node.awaits_driver_upgrade:
        return False
    for gpu in node_info.shared.by_sharer[hold.pod.uid]:
        count = gpu.sharers.index(hold) + 1
        later = (each.pod.shape.share for each in gpu.sharers[count:])
        room = gpu.free_units + sum(share.units(kind.memory_mib) for share in later if share)
        if gpu.closed or room < 0 or not _may_share(gpu.sharers[:count], node):
            return False
    return True


def _may_share(sharers: list[Allocation], node: Node) -> bool:
    namespaces = {each.pod.shape.share_namespace for each in sharers}
    return len(namespaces) == 1 or all(is_limited(each, node) for each in sharers)


def _share_freed_by(_node_info: NodeInfo, shape: PodShape) -> PodTest | None:
    return has_gpus if shape.share else None


def _is_picked_by_others(shape: PodShape) -> bool:
    """Say whether kubelet or kube-scheduler may give the pod any card that has room."""
    return bool(shape.gpus_per_container or (shape.claims and shape.claims.other_devices))


def _check_safe(context: RuleContext) -> Verdicts | None:
    """Refuse a node where kubelet might pick an unhealthy GPU, or one that lost its holder pod."""
    unsafe = context.table.unsafe.take(context.rows)
    if not np.count_nonzero(unsafe):
        return None
    if context.shape.share:
        unsafe &= context.share_fit[OPENED] > 0
    elif not _is_picked_by_others(context.shape):
        return None
    return unsafe * np.uint8(Refusal.GPU_UNSAFE)


def _still_safe(node_info: NodeInfo, hold: Allocation) -> bool:
    if not node_info.unsafe:
        return True
    return not (_is_picked_by_others(hold.pod.shape) or node_info.holder_pods_needed_by(hold))


def _safety_freed_by(node_info: NodeInfo, shape: PodShape) -> PodTest | None:
    """Name every pod with GPUs on a node with a bad one: which GPUs are free decides."""
    has_bad_gpu = node_info.unsafe or (node_info.node and node_info.node.unhealthy_gpus)
    return has_gpus if has_bad_gpu and shape.has_gpus else None


def _check_one_replica(context: RuleContext) -> Verdicts | None:
    """Refuse several replicas under MPS, which NVIDIA's plugin would fail only after binding."""
    shape = context.shape
    if not context.table.any_flags & ONE_REPLICA:
        return None
    counts = (*shape.gpus_per_container, *(each.number for each in shape.counted_gpus))
    if max(counts, default=0) <= 1:
        return None
    return context.has_flag(ONE_REPLICA) * np.uint8(Refusal.ONE_REPLICA)


ROOM_FOR_THE_SHARE = Rule(
    _check_share, max_copies=_max_shares, still_holds=_still_has_share, freed_by=_share_freed_by
)
ONLY_SAFE_GPUS = Rule(_check_safe, still_holds=_still_safe, freed_by=_safety_freed_by)
ONE_REPLICA_UNDER_MPS = Rule(_check_one_replica)
