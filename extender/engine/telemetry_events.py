"""Apply policies and readings, and follow what they change: holds break, and waiters may fit."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from extender.engine.colocation_events import lacks_usage
from extender.model.pod import Pod, PodShape
from extender.model.refusal import Refusal
from extender.model.telemetry import TelemetryPolicy
from extender.placement.rules.telemetry import policies_of
from extender.state.actions import RecordEvent
from extender.state.state import SchedulerState
from extender.telemetry.policy_state import PolicyState
from extender.telemetry.readings import Poll
from extender.telemetry.status import describe_violations


def put_policy(
    state: SchedulerState, policy: TelemetryPolicy, evicted_from: Sequence[str] = ()
) -> None:
    """A new one refuses every node until it has readings, so its pods' holds go."""
    is_new = policy.key not in state.telemetry.policy_states
    state.telemetry.put_policy(policy, evicted_from)
    for node in sorted({hold.node for hold in state.index.holds.values()} if is_new else ()):
        state.drop_broken_plans(node)


def remove_policy(state: SchedulerState, key: str) -> None:
    state.telemetry.remove_policy(key)
    state.scheduling_queue.activate_all()


def put_poll(state: SchedulerState, metric: str, poll: Poll, asked_at: float, now: float) -> None:
    state.telemetry.put_poll(metric, poll, asked_at)
    review_policies(state, now)


def review_policies(state: SchedulerState, now: float) -> None:
    """Call again soon while `engine.telemetry.has_due`."""
    index = state.index
    for policy_state, closed, opened in state.telemetry.evaluate_due(now):
        for name in index.node_names.names_of(np.array(closed, np.int32)):
            state.drop_broken_plans(name)
        verdicts = policy_state.columns.verdicts.values
        _report_sick(
            state, policy_state, [r for r in closed if verdicts[r] == Refusal.GPU_SICK], now
        )
        if opened:
            state.changed = True
            state.scheduling_queue.activate_all()


def policy_states_of(state: SchedulerState, shape: PodShape) -> Iterator[PolicyState]:
    """GPU health and the pod's own policy, where they apply and exist."""
    return filter(None, map(state.telemetry.policy_states.get, policies_of(shape)))


def blocked_by_missing_metrics(state: SchedulerState, pods: Iterable[Pod]) -> bool:
    """Say whether a pod might be placed but for an outage. Nothing is evicted over that."""
    return any(
        lacks_usage(state, shape)
        or any(
            _blinds(state, policy_state, shape) for policy_state in policy_states_of(state, shape)
        )
        for shape in ({pod.shape for pod in pods} if state.index.table.policy_columns else ())
    )


def _blinds(state: SchedulerState, policy_state: PolicyState, shape: PodShape) -> bool:
    """With no reading left at all, no room could be made for the pod either."""
    if policy_state.evaluated is None:
        return True
    rows = state.index.node_names.all_rows
    blind = rows[policy_state.missing_metrics.values[rows]]
    if not len(blind):
        return False
    would_fit = state.planner.rank(shape, blind).verdicts == Refusal.NO_READING
    return bool(would_fit.any() or policy_state.unknown.values[rows].all())


def policy_warning(state: SchedulerState, pod: Pod) -> str:
    """Say if the pod's policy is missing or invalid. As under TAS, that does not stop the pod."""
    policy_state = state.telemetry.policy_states.get(key := pod.shape.policy)
    if policy_state is None:
        return key and f"its telemetry policy {key} does not exist or cannot be listed"
    error = policy_state.policy.error
    return error and f"part of its telemetry policy {key} is not used: {error}"


def _report_sick(
    state: SchedulerState, policy_state: PolicyState, rows: list[int], now: float
) -> None:
    readings = state.telemetry.readings_for(policy_state.policy, now) if rows else {}
    for row in rows:
        if node := state.index.table.nodes[row]:
            violations = describe_violations(policy_state, readings, row)
            message = f"it takes no new GPU pods: {'; '.join(violations)}"
            state.outbox.append(RecordEvent(node, "SickNode", message, series=node.name))
