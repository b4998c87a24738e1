"""Evict a telemetry policy's pods from the nodes that violate its `deschedule` rules."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from extender.engine.evict.causes import DESCHEDULING
from extender.engine.evict.eviction_round import DRY_RUN_SECONDS, EvictionRound
from extender.index.allocations import AllocationState
from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.state import SchedulerState
from extender.telemetry.policy_state import PolicyState


def deschedule(state: SchedulerState, now: float) -> None:
    """Run each policy whose verdicts are current. They share one rate limit, so they take turns."""
    for each in sorted(state.telemetry.policy_states.values(), key=lambda each: each.evicted_at):
        if not each.policy.evicts:
            each.why_pods_stay = ""
        elif each.paused_until <= now < each.due_at and each.evaluated == each.policy:
            each.why_pods_stay = _drain(state, each, now)


def _drain(state: SchedulerState, policy: PolicyState, now: float) -> str:
    """Evict for one policy, and return why pods stay, if any do."""
    rows = np.flatnonzero(policy.drained & policy.confirmed.values).tolist()
    if not (victims := [pod for row in rows for pod in _victims(state, policy, row)]):
        return ""
    round_, first_seen = EvictionRound(state, DESCHEDULING, now), policy.pods_at_first_eviction
    for pod in victims:
        node_info = state.index.node_infos[pod.node]
        present = first_seen.values[node_info.row] or frozenset(node_info.allocations)
        why = f"node {pod.node} violates the deschedule rules of policy {policy.policy.key}"
        if round_.evict(pod, why, present) and not round_.dry_run_victims:
            policy.drain_limit.evicted_from.values[node_info.row] = True
            first_seen.values[node_info.row], policy.evicted_at = present, now
    if round_.dry_run_victims:
        policy.paused_until = now + DRY_RUN_SECONDS
    return round_.why_pods_stay


def _victims(state: SchedulerState, policy: PolicyState, row: int) -> Iterator[Pod]:
    """Yield a node's pods that name the policy, or whose node affinity excludes its label."""
    node_info, (key, value) = state.index.table.node_infos[row], policy.policy.drain_label
    node = node_info.node
    is_labelled = node is not None and policy.may_label and node.labels.get(key) == value
    for allocation in node_info.allocations.values():
        if allocation.state is AllocationState.BOUND and not allocation.leaving:
            named = allocation.pod.shape.policy == policy.policy.key
            if named or (node and is_labelled and _excludes(allocation.pod, node, key)):
                yield allocation.pod


def _excludes(pod: Pod, node: Node, key: str) -> bool:
    """Say whether this label alone makes the node fail the pod's required affinity."""
    constraints = pod.shape.constraints
    if constraints.required is None or constraints.selects(node):
        return False
    others = {name: value for name, value in node.labels.items() if name != key}
    return constraints.selects(replace(node, labels=others))
