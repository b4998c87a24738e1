"""How well the pod's own GPUs would be connected."""

import numpy as np
from numpy.typing import NDArray

from extender.kernels.links import LINK_CLASS, MEAN_SCORE
from extender.model.pod import PodShape, Strictness
from extender.placement.context import RuleContext


def links(context: RuleContext) -> NDArray[np.int64] | None:
    """The `LinkClass` of the predicted set. An unknown topology ranks with the worst."""
    return context.predicted_gpus[LINK_CLASS] if _cares(context.shape) else None


def link_strength(context: RuleContext) -> NDArray[np.int64] | None:
    """The set's mean pair score: more NVLinks, or a closer PCIe path."""
    return context.predicted_gpus[MEAN_SCORE] if _cares(context.shape) else None


def _cares(shape: PodShape) -> bool:
    return shape.gpus > 1 and shape.nvlink is not Strictness.IGNORE
