"""What telemetry says of each node, as the rules and scores read it."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)

METRIC_SCORE_SCALE = 1_000_000
"""Leanings are in millionths of the largest reading in the fleet."""
UNMEASURED_SCORE = -(METRIC_SCORE_SCALE**2)
"""The leaning of a node with no reading: below any other, however many pods that has just got."""


class Column(Generic[Scalar]):
    """A value, or several, by row. The table grows it, and blanks the row of a node that goes."""

    def __init__(self, shape: tuple[int, ...], blank: object, kind: type[Scalar]) -> None:
        self.blank = blank
        self.values: NDArray[Scalar] = np.full(shape, blank, kind)

    def grow(self, more: int) -> None:
        blanks = np.full((more, *self.values.shape[1:]), self.blank, self.values.dtype)
        self.values = np.concatenate([self.values, blanks])


@dataclass(slots=True)
class PolicyColumns:
    """Of one policy, or of lending."""

    verdicts: Column[np.uint8]
    metric_scores: Column[np.int64] | None = None
    """0 for the best reading, and less for the others."""
    pod_cost: int = 0
