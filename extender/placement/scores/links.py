"""How well the pod's own GPUs would be connected."""

import numpy as np
from numpy.typing import NDArray

from extender.kernels.links import LINK_CLASS, MEAN_SCORE
from extender.model.pod import Demand, Need
from extender.placement.candidates import Candidates


def links(candidates: Candidates) -> NDArray[np.int64] | None:
    """The `LinkClass` of the predicted set. An unknown topology ranks with the worst."""
    return candidates.forecast[LINK_CLASS] if _cares(candidates.demand) else None


def link_strength(candidates: Candidates) -> NDArray[np.int64] | None:
    """The set's mean pair score: more NVLinks, or a closer PCIe path."""
    return candidates.forecast[MEAN_SCORE] if _cares(candidates.demand) else None


def _cares(demand: Demand) -> bool:
    return demand.gpus > 1 and demand.nvlink is not Need.IGNORE
