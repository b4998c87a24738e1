import numpy as np
from numpy.typing import NDArray

from extender.index.table import CAN_SHARE, GPU_COLUMN, ONE_REPLICA
from extender.kernels.cards import COPIES, OPENED
from extender.model.refusal import Refusal
from extender.placement.candidates import Candidates


def room_for_the_share(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse a node with too few cards that have room for the share, or could be opened for it."""
    share = candidates.demand.share
    if share is None:
        return None
    # The most lasting cause is written last.
    verdicts = (candidates.seating[COPIES] == 0) * np.uint8(Refusal.NO_SHARE.value)
    if share.mebibytes:
        small = candidates.table.memory_mib.take(candidates.rows) < share.mebibytes
        verdicts[small] = Refusal.GPU_TOO_SMALL.value
    verdicts[~candidates.having(CAN_SHARE)] = Refusal.CANNOT_SHARE.value
    verdicts[candidates.capacity(GPU_COLUMN) < share.cards] = Refusal.TOO_FEW_GPUS.value
    return np.asarray(verdicts)


def only_sound_cards(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse to have kubelet pick from cards among which one is bad: it may pick that one."""
    unsafe = candidates.table.unsafe.take(candidates.rows)
    if not np.count_nonzero(unsafe):
        return None
    if candidates.demand.share:
        unsafe &= candidates.seating[OPENED] > 0
    elif not candidates.demand.gpu_steps:
        return None
    return unsafe * np.uint8(Refusal.GPU_UNSAFE)


def one_replica_under_mps(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse what NVIDIA's plugin would fail only after the pod is bound."""
    demand = candidates.demand
    if not candidates.table.any_traits & ONE_REPLICA:
        return None
    most = max((*demand.gpu_steps, *(each.number for each in demand.devices)), default=0)
    return candidates.having(ONE_REPLICA) * np.uint8(Refusal.ONE_REPLICA) if most > 1 else None
