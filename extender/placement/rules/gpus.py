import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import CAN_SHARE, GPU_COLUMN, ONE_REPLICA
from extender.kernels.shared_gpus import COPIES, OPENED
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext


def room_for_the_share(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse a node with too few cards that have room for the share, or could be opened for it."""
    share = context.shape.share
    if share is None:
        return None
    # The most lasting cause is written last.
    verdicts = (context.share_fit[COPIES] == 0) * np.uint8(Refusal.NO_SHARE.value)
    if share.mebibytes:
        small = context.table.memory_mib.take(context.rows) < share.mebibytes
        verdicts[small] = Refusal.GPU_TOO_SMALL.value
    verdicts[~context.has_trait(CAN_SHARE)] = Refusal.CANNOT_SHARE.value
    verdicts[context.capacity(GPU_COLUMN) < share.gpu_count] = Refusal.TOO_FEW_GPUS.value
    return np.asarray(verdicts)


def only_safe_gpus(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse to have kubelet pick from cards among which one is bad: it may pick that one."""
    unsafe = context.table.unsafe.take(context.rows)
    if not np.count_nonzero(unsafe):
        return None
    if context.shape.share:
        unsafe &= context.share_fit[OPENED] > 0
    elif not context.shape.gpus_per_container:
        return None
    return unsafe * np.uint8(Refusal.GPU_UNSAFE)


def one_replica_under_mps(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse what NVIDIA's plugin would fail only after the pod is bound."""
    shape = context.shape
    if not context.table.any_flags & ONE_REPLICA:
        return None
    most = max(
        (*shape.gpus_per_container, *(each.number for each in shape.counted_gpus)), default=0
    )
    return context.has_trait(ONE_REPLICA) * np.uint8(Refusal.ONE_REPLICA) if most > 1 else None
