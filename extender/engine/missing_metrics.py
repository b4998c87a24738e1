"""What it means for a pod that a metric, or its telemetry policy, is missing."""

from collections.abc import Iterable, Iterator

import numpy as np

from extender.model.pod import Pod, PodShape
from extender.model.refusal import Refusal
from extender.placement.rules.telemetry import policies_of
from extender.state.state import SchedulerState
from extender.telemetry.policy_state import PolicyState


def policy_states_of(state: SchedulerState, shape: PodShape) -> Iterator[PolicyState]:
    """Yield GPU health and the pod's own policy, where they apply and exist."""
    return filter(None, map(state.telemetry.policy_states.get, policies_of(shape)))


def blocked_by_missing_metrics(state: SchedulerState, pods: Iterable[Pod]) -> bool:
    """Say whether a pod might be placed but for an outage. Nothing is evicted because of one."""
    return any(
        _lacks_usage(state, shape)
        or any(_lacks_readings(state, each, shape) for each in policy_states_of(state, shape))
        for shape in ({pod.shape for pod in pods} if state.index.table.policy_columns else ())
    )


def policy_warning(state: SchedulerState, pod: Pod) -> str:
    """Return a message if the pod's policy is missing or invalid. As under TAS, it still runs."""
    if not (key := pod.shape.policy):
        return ""
    if (policy := state.telemetry.policy_states.get(key)) is None:
        return f"its telemetry policy {key} does not exist or cannot be listed"
    error = policy.policy.error
    return f"part of its telemetry policy {key} is not used: {error}" if error else ""


def _lacks_usage(state: SchedulerState, shape: PodShape) -> bool:
    if not (state.lending and shape.qos.batch):
        return False
    rows = np.flatnonzero(state.lending.missing_metrics.values).astype(np.int32)
    return bool(len(rows) and (state.planner.rank(shape, rows).verdicts == Refusal.NO_USAGE).any())


def _lacks_readings(state: SchedulerState, policy: PolicyState, shape: PodShape) -> bool:
    if policy.evaluated is None:
        return True
    rows = state.index.node_names.all_rows
    unread = rows[policy.missing_metrics.values[rows]]
    if not len(unread):
        return False
    would_fit = state.planner.rank(shape, unread).verdicts == Refusal.NO_READING
    # With no reading at all, no eviction could make room either.
    return bool(would_fit.any() or policy.unknown.values[rows].all())
