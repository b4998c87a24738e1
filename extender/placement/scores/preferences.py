"""Preferred node affinity and soft taints. A shortlist that ignored them would defeat them."""

import numpy as np
from numpy.typing import NDArray

from extender.placement.context import RuleContext


def soft_taints(context: RuleContext) -> NDArray[np.int32]:
    """Minus the `PreferNoSchedule` taints that the pod does not tolerate."""
    return -context.matches.soft_taints.take(context.rows)


def node_affinity(context: RuleContext) -> NDArray[np.int32] | None:
    """The summed weights of the pod's preferred node affinity terms that match."""
    if not context.shape.constraints.preferred:
        return None
    return context.matches.preference.take(context.rows)
