"""Keep pods near their data."""

import numpy as np
from numpy.typing import NDArray

from extender.placement.context import RuleContext


def data(context: RuleContext) -> NDArray[np.int64] | None:
    """For each dataset: 3 if the node holds it, 2 if a pod there works on it, 1 in such a rack."""
    shape = context.shape
    return context.index.data_locality.nearness(shape).take(context.rows) if shape.data else None
