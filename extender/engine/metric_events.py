"""The handlers for telemetry policies and for polled metrics: holds may break, and units fit."""

from collections.abc import Sequence

import numpy as np

from extender.colocation.node_usage import UsagePoll
from extender.engine.lifecycle import drop_broken_plans
from extender.model.refusal import Refusal
from extender.model.telemetry import TelemetryPolicy
from extender.state.state import SchedulerState
from extender.telemetry.policy_state import PolicyState
from extender.telemetry.readings import Poll
from extender.telemetry.status import describe_violations


def put_policy(
    state: SchedulerState, policy: TelemetryPolicy, evicted_from: Sequence[str] = ()
) -> None:
    """Add or update a policy. A new one refuses every node until it has readings."""
    is_new = policy.key not in state.telemetry.policy_states
    state.telemetry.put_policy(policy, evicted_from)
    for node in sorted({hold.node for hold in state.index.holds.values()} if is_new else ()):
        drop_broken_plans(state, node)


def remove_policy(state: SchedulerState, key: str) -> None:
    state.telemetry.remove_policy(key)
    state.scheduling_queue.activate_all()


def put_poll(state: SchedulerState, metric: str, poll: Poll, asked_at: float, now: float) -> None:
    state.telemetry.put_poll(metric, poll, asked_at)
    review_policies(state, now)


def put_usage(state: SchedulerState, poll: UsagePoll, asked_at: float, now: float) -> None:
    if state.lending:
        state.lending.put_usage(poll, asked_at, state.unix_time(asked_at))
        review_lending(state, now)


def review_policies(state: SchedulerState, now: float) -> None:
    """Evaluate some of the policies that are due. `telemetry.has_due` says whether more are."""
    for policy, closed, opened in state.telemetry.evaluate_due(now):
        for name in state.index.node_names.names_of(np.array(closed, np.int32)):
            drop_broken_plans(state, name)
        verdicts = policy.columns.verdicts.values
        if sick := [row for row in closed if verdicts[row] == Refusal.GPU_SICK]:
            _report_sick(state, policy, sick, now)
        if opened:
            state.changed = True
            state.scheduling_queue.activate_all()


def review_lending(state: SchedulerState, now: float) -> None:
    if state.lending and now >= state.lending.due_at:
        for name in state.index.node_names.names_of(state.lending.evaluate(now).astype(np.int32)):
            drop_broken_plans(state, name)
        state.changed = True
        state.scheduling_queue.activate_all()


def _report_sick(state: SchedulerState, policy: PolicyState, rows: list[int], now: float) -> None:
    readings = state.telemetry.readings_for(policy.policy, now)
    for row in rows:
        if node := state.index.table.nodes[row]:
            violations = "; ".join(describe_violations(policy, readings, row))
            state.warn(node, "SickNode", f"it takes no new GPU pods: {violations}", node.name)
