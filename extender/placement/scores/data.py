"""Keep pods near their data."""

import numpy as np
from numpy.typing import NDArray

from extender.placement.candidates import Candidates


def data(candidates: Candidates) -> NDArray[np.int64] | None:
    """For each dataset: 3 if the node holds it, 2 if a pod there works on it, 1 in such a rack."""
    demand = candidates.demand
    return candidates.whereabouts.nearness(demand).take(candidates.rows) if demand.data else None
