"""The verdicts of telemetry policies, of GPU health and of lending."""

import numpy as np

from extender.model.colocation import LENDING_KEY
from extender.model.pod import PodShape
from extender.model.telemetry import GPU_HEALTH
from extender.placement.context import RuleContext
from extender.placement.rule import Rule, Verdicts


def _check(context: RuleContext) -> Verdicts | None:
    """Refuse a node that GPU health, the pod's own policy or lending blocks."""
    by_policy, found = context.table.policy_columns, None
    if not by_policy:
        return None
    for key in policies_of(context.shape):
        if columns := by_policy.get(key):
            verdicts = columns.verdicts.values.take(context.rows)
            found = verdicts if found is None else np.where(found, found, verdicts)
    return found


def policies_of(shape: PodShape) -> list[str]:
    """Return the keys of the policies that apply to a shape, whether or not they exist."""
    keys = [GPU_HEALTH] if shape.has_gpus else []
    if shape.policy:
        keys.append(shape.policy)
    if shape.qos.batch:
        keys.append(LENDING_KEY)
    return keys


ALLOWED_BY_TELEMETRY = Rule(_check, unresolvable=True)
