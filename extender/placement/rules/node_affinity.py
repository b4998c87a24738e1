import numpy as np
from numpy.typing import NDArray

from extender.placement.context import RuleContext


def matches_constraints(context: RuleContext) -> NDArray[np.uint8]:
    """Refuse cordoned, tainted and unselected nodes.

    kube-scheduler checks these too, but gangs are planned before it offers any node.
    """
    return context.matches.verdicts.take(context.rows)
