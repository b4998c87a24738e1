"""Evict the pods of a policy from the nodes that it drains."""

from collections.abc import Iterator, Set

import numpy as np
from msgspec.structs import replace

from extender.engine.evict.node_drain import REHEARSAL_SECONDS, NodeDrain, staying_words
from extender.index.allocations import AllocationState
from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.state import SchedulerState
from extender.telemetry.policy_state import PolicyState


def deschedule(state: SchedulerState, now: float) -> None:
    """A policy that has news, or a reading that has expired, is judged again first.

    The policies share one rate of evictions, so they take turns.
    """
    for policy_state in sorted(
        state.telemetry.policy_states.values(), key=lambda each: each.evicted_at
    ):
        if not policy_state.policy.evicts:
            policy_state.why_pods_stay = ""
        elif (
            policy_state.paused_until <= now < policy_state.due_at
            and policy_state.evaluated == policy_state.policy
        ):
            policy_state.why_pods_stay = staying_words(_drain(state, policy_state, now))


def _drain(state: SchedulerState, policy_state: PolicyState, now: float) -> Set[str]:
    """Return the reasons for which pods stay."""
    rows = np.flatnonzero(policy_state.drained & policy_state.confirmed.values).tolist()
    victims = [pod for row in rows for pod in _victims(state, policy_state, row)]
    if not victims:
        return set()
    round_ = NodeDrain(state, now, "Descheduled")
    for pod in victims:
        node_info = state.index.node_infos[pod.node]
        found = policy_state.pods_at_first_eviction.values[node_info.row] or frozenset(
            node_info.allocations
        )
        why = f"node {pod.node} violates the deschedule rules of policy {policy_state.policy.key}"
        if round_.dismiss(pod, found, why) and not round_.rehearsed:
            policy_state.drain_limit.evicted_from.values[node_info.row] = True
            policy_state.pods_at_first_eviction.values[node_info.row], policy_state.evicted_at = (
                found,
                now,
            )
    if round_.rehearsed:
        policy_state.paused_until = now + REHEARSAL_SECONDS
    return round_.reasons


def _victims(state: SchedulerState, policy_state: PolicyState, row: int) -> Iterator[Pod]:
    """Those that name the policy, and those of any namespace whose affinity shuns its label."""
    node_info, (key, value) = state.index.table.node_infos[row], policy_state.policy.drain_label
    node = node_info.node
    is_marked = node is not None and policy_state.may_label and node.labels.get(key) == value
    for allocation in node_info.allocations.values():
        if allocation.state is AllocationState.BOUND and not allocation.leaving:
            named = allocation.pod.shape.policy == policy_state.policy.key
            if named or (node and is_marked and _shuns(allocation.pod, node, key)):
                yield allocation.pod


def _shuns(pod: Pod, node: Node, key: str) -> bool:
    constraints = pod.shape.constraints
    if constraints.required is None or constraints.selects(node):
        return False
    others = {name: value for name, value in node.labels.items() if name != key}
    return constraints.selects(replace(node, labels=others))
