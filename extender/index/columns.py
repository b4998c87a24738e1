"""Per-node arrays that live beside the node table, and those in which policies give verdicts.

Telemetry and co-location get columns from `NodeTable.new_column` and write them. Rules and scores
read them through the table, and so need not import either package.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)

METRIC_SCORE_SCALE = 1_000_000
"""Metric scores are in millionths of the largest reading in the cluster."""
UNMEASURED_SCORE = -(METRIC_SCORE_SCALE**2)
"""The score of a node with no reading: below any other, however many recent pods that one has."""


class Column(Generic[Scalar]):
    """An array with a value, or several, for each row of the node table.

    The table grows it, which replaces `values`, and resets a removed node's row to `blank`.
    """

    def __init__(self, shape: tuple[int, ...], blank: object, kind: type[Scalar]) -> None:
        self.blank = blank
        self.values: NDArray[Scalar] = np.full(shape, blank, kind)

    def grow(self, more: int) -> None:
        blanks = np.full((more, *self.values.shape[1:]), self.blank, self.values.dtype)
        self.values = np.concatenate([self.values, blanks])


@dataclass(slots=True)
class PolicyColumns:
    """What one telemetry policy, or co-location, says of each node."""

    verdicts: Column[np.uint8]
    """A `Refusal`, or 0 for a node that pods may use."""
    metric_scores: Column[np.int64] | None = None
    """0 for the best reading and less for the others. None if the policy prefers no metric."""
    pod_cost: int = 0
    """What each pod that is too new to show in the readings takes off its node's score."""
