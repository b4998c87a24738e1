import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import ZONED
from extender.model.pod import Strictness
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext


def admitted_by_kubelet(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse a node whose Topology Manager would fail the pod, which is then not tried again."""
    if not context.admissions:
        return None
    verdicts = np.zeros(len(context.rows), np.uint8)
    rejected = [at for at, each in context.admissions.items() if not each.admitted]
    verdicts[rejected] = Refusal.NUMA_REJECTED
    return verdicts


def aligned_when_required(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse a node on which the pod would not be in one NUMA zone."""
    if context.shape.numa is not Strictness.REQUIRED:
        return None
    verdicts: NDArray[np.uint8] = ~context.aligned() * np.uint8(Refusal.NOT_ALIGNED)
    verdicts[~context.has_trait(ZONED)] = Refusal.NUMA_UNKNOWN
    return verdicts
