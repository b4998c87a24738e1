"""What the pod and the node say they prefer. A shortlist blind to these would defeat them."""

import numpy as np
from numpy.typing import NDArray

from extender.placement.candidates import Candidates


def soft_taints(candidates: Candidates) -> NDArray[np.int32]:
    """Minus the `PreferNoSchedule` taints that the pod does not tolerate."""
    return -candidates.matches.soft_taints.take(candidates.rows)


def node_affinity(candidates: Candidates) -> NDArray[np.int32] | None:
    """The summed weights of the pod's preferred node affinity terms that match."""
    if not candidates.demand.constraints.preferred:
        return None
    return candidates.matches.preference.take(candidates.rows)
