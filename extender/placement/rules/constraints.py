import numpy as np
from numpy.typing import NDArray

from extender.placement.candidates import Candidates


def matches_constraints(candidates: Candidates) -> NDArray[np.uint8]:
    """Refuse cordoned, tainted and unselected nodes.

    kube-scheduler checks these too, but gangs are planned before it offers any node.
    """
    return candidates.matches.verdicts.take(candidates.rows)
