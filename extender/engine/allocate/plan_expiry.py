"""Drop the plans that kube-scheduler does not take up, and wake the members of the others."""

import math
from functools import cache

from extender.engine.allocate.arrival_order import awaits_other_holds
from extender.engine.allocate.provisioning import awaits_volumes, renew_if_provisioning
from extender.engine.lifecycle import (
    back_off,
    dequeue,
    drop_plan,
    fail_waiting_binds,
    renew_plan,
    wake_members,
)
from extender.engine.verbs.bind import bind_if_awaited
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.units import Plan, UnitPhase

_HOLDS_WHILE_BEHIND = 4


def expire_plans(state: SchedulerState, now: float) -> None:
    for plan in list(state.plans):
        first_arrival = next(iter(plan.waiting_pods.values()), now)
        if now - first_arrival >= state.config.permit_timeout_seconds:
            if awaits_volumes(state, plan, now):
                fail_waiting_binds(state, plan, "the gang keeps its holds while a volume is made")
            else:
                _expire(state, plan, "the gang did not gather within bindTimeoutSeconds", now)
        elif now >= plan.expires_at and now >= plan.expires_at + _grace(state, plan, now):
            if _awaits_older_plans(state, plan):
                renew_plan(state, plan, now)
            else:
                why = "kube-scheduler did not bring every member to its held node"
                _expire(state, plan, why, now)
        elif now >= plan.wake_at and plan.unit.phase is UnitPhase.PLANNED:
            plan.wake_at = now + state.config.scheduler_lag_seconds
            renew_if_provisioning(state, plan, now)
            wake_members(state, plan)
            bind_if_awaited(state, plan, now)


def _awaits_older_plans(state: SchedulerState, plan: Plan) -> bool:
    """Say whether a lone pod cannot come before others, whose victims may be slow to leave."""
    unit = plan.unit
    return isinstance(unit, PendingPod) and not plan.victims and awaits_other_holds(state, unit.pod)


def _grace(state: SchedulerState, plan: Plan, now: float) -> float:
    """Return how much longer than usual a plan lasts.

    Room for which pods were evicted is not given up just because kube-scheduler is behind.
    """
    hold_seconds, record = state.config.hold_seconds, plan.unit.preemption
    if plan.victims or not (record and record.attempts):
        return _victims_grace(state, plan)
    is_behind = state.lookahead.has_been_busy(plan.expires_at - hold_seconds, now)
    return _HOLDS_WHILE_BEHIND * hold_seconds if is_behind else 0


def _victims_grace(state: SchedulerState, plan: Plan) -> float:
    """Return how much longer to wait for victims: their grace period, if all were deleted."""
    if not plan.victims.isdisjoint(state.protections.pending_evictions):
        # The evictions are still being written, and each will be seen or reported as failed.
        return math.inf
    victims = [state.store.pods[uid] for uid in plan.victims]
    if all(victim.terminating for victim in victims):
        return max((victim.grace_seconds for victim in victims), default=0)
    return 0


def _expire(state: SchedulerState, plan: Plan, why: str, now: float) -> None:
    unit, unused_node = plan.unit, ""
    if isinstance(unit, Gang):
        back_off(state, unit, why, now)
        absent = state.store.pods[min(plan.members - plan.waiting_pods.keys())]
        message = f"gang {unit.name} lost its holds without this pod reaching /bind: {why}"
        state.warn(absent, "HoldExpired", message)
    elif isinstance(unit, PendingPod) and not plan.victims and state.store.unit_of(unit) is unit:
        # A lone pod that let its turn pass gets no other hold until it comes to /filter.
        unit.refused_by_berth = False
        unit.unused_holds += 1
        unused_node = state.index.holds[unit.key].node
    drop_plan(state, plan, why)
    if unused_node:
        _dequeue_unschedulable(state, unused_node)


def _dequeue_unschedulable(state: SchedulerState, node: str) -> None:
    """Keep pods that kube-scheduler refuses for its own reasons from each holding a node in turn.

    It saw the held room as free, so any pod that it could put there would have come to /filter.
    """
    fits = cache(lambda key: state.planner.rank_node(key, node).refusal(0) is None)
    for unit in list(state.scheduling_queue):
        is_left_to_scheduler = isinstance(unit, PendingPod) and not unit.refused_by_berth
        if is_left_to_scheduler and fits(state.planner.key_of(state.store.pods[unit.key])):
            dequeue(state, unit)
