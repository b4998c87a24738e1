"""The labels that a policy's `labeling` rules give each node."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from extender.model.telemetry import Operator, Strategy
from extender.telemetry.readings import Reading
from extender.telemetry.thresholds import ThresholdState, combined

LabelValues = NDArray[np.object_]
"""One label's value by row, or None."""


def labels_from(
    strategy: Strategy,
    thresholds: Sequence[ThresholdState],
    readings: Mapping[str, Reading],
    rows: int,
) -> dict[str, LabelValues]:
    """Return each label's value by row.

    Of the violated rules for one key, that whose reading is most extreme wins, and then the first.
    Rules of different operators cannot be compared, so a node that violates such a pair gets no
    labels.
    """
    allowed = combined(strategy, (threshold.violated for threshold in thresholds), rows)
    labels: dict[str, LabelValues] = {}
    for key in dict.fromkeys(key for rule in strategy.rules for key, _ in rule.labels):
        values = labels[key] = np.full(rows, None, np.object_)
        furthest, operators = np.full(rows, -np.inf), np.zeros(rows, np.int64)
        for threshold in (each for each in thresholds if key in dict(each.rule.labels)):
            rule, reading = threshold.rule, readings[threshold.rule.metric]
            distances = {Operator.GREATER: reading.high, Operator.LESS: -reading.low}
            distance = np.fmax(distances.get(rule.operator, 0), np.finfo(np.float64).min)
            wins = threshold.violated & (distance > furthest)
            values[wins] = dict(rule.labels)[key]
            furthest = np.where(wins, distance, furthest)
            operators |= threshold.violated << list(Operator).index(rule.operator)
        allowed &= np.bitwise_count(operators) <= 1
    for values in labels.values():
        values[~allowed] = None
    return labels
