import numpy as np
from numpy.typing import NDArray

from extender.index.table import ZONED
from extender.model.pod import Need
from extender.model.refusal import Refusal
from extender.placement.candidates import Candidates


def admitted_by_kubelet(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse a node whose Topology Manager would fail the pod, which is then not tried again."""
    if not candidates.admissions:
        return None
    verdicts = np.zeros(len(candidates.rows), np.uint8)
    rejected = [at for at, each in candidates.admissions.items() if not each.admitted]
    verdicts[rejected] = Refusal.NUMA_REJECTED
    return verdicts


def aligned_when_required(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse a node on which the pod would not be in one NUMA zone."""
    if candidates.demand.numa is not Need.REQUIRED:
        return None
    verdicts: NDArray[np.uint8] = ~candidates.aligned() * np.uint8(Refusal.NOT_ALIGNED)
    verdicts[~candidates.having(ZONED)] = Refusal.NUMA_UNKNOWN
    return verdicts
