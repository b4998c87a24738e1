"""Turns one metric's readings into scores, for a policy that prefers some nodes."""

import numpy as np
from numpy.typing import NDArray

from extender.index.columns import METRIC_SCORE_SCALE, UNMEASURED_SCORE
from extender.model.telemetry import MetricPreference, Operator
from extender.telemetry.readings import Reading

_DEFAULT_POD_COST = 0.25
"""As a part of the scale: a burst moves on from an idle node to the busiest after four pods."""
_MAX_POD_COST = 10


def metric_scores_of(
    preference: MetricPreference, reading: Reading
) -> tuple[NDArray[np.int64], int]:
    """Return each row's score, and what a pod that was just placed takes off it.

    The scale starts at zero, and not at the best reading, so that 10 and 11 stay close.
    """
    known = reading.known
    ends = np.array([reading.low, reading.high])[:, known]
    target = preference.target if preference.operator is Operator.EQUALS else 0
    scale = max(float(np.abs(ends).max(initial=0)), abs(target)) or 1
    ends /= scale
    if preference.operator is Operator.EQUALS:
        raw = -np.abs(ends - target / scale).max(axis=0)
    else:
        raw = ends[0] if preference.operator is Operator.GREATER else -ends[1]
    metric_scores = np.full(len(known), UNMEASURED_SCORE, np.int64)
    metric_scores[known] = np.rint((raw - raw.max(initial=-np.inf)) * METRIC_SCORE_SCALE)
    cost = _DEFAULT_POD_COST if preference.pod_cost is None else preference.pod_cost / scale
    return metric_scores, round(min(cost, _MAX_POD_COST) * METRIC_SCORE_SCALE)
