"""Reclaim, preemption and consolidation: find victims, hold their room, and evict them."""

from collections.abc import Sequence

from msgspec.structs import replace

from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.allocate.scheduling_gate import ungate_to_preempt
from extender.engine.evict.context import preemption_context, preemptor_of
from extender.engine.evict.dry_run import dry_run_equivalent_pods
from extender.engine.evict.evictor import EvictionResult, evict
from extender.engine.evict.messages import evictions_for
from extender.engine.evict.replacements import REPLACEMENT_SECONDS
from extender.engine.telemetry_events import blocked_by_missing_metrics
from extender.index.allocations import AllocationState
from extender.model.pod import Pod, Rank
from extender.preemption.find import PreemptionPlan, SearchState, find_victims
from extender.queues.fair_share import Entitlement
from extender.state.actions import RecordEvent
from extender.state.config import EvictionMode
from extender.state.evictions import PreemptionState
from extender.state.pods import QueuedPod
from extender.state.reservations import Reservation
from extender.state.state import SchedulerState

DISABLED = "evictions are disabled"
PAUSED = "pods were evicted for it and it did not start, so no more are for now"
DRY_RUN = "pods would be evicted for it, but this is a dry run"

_SOON_SECONDS = 120
_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 60, 6 * 3600
_NOTES = {
    EvictionResult.THROTTLED: "evictions for it wait for evictionsPerMinute",
    EvictionResult.DRY_RUN: DRY_RUN,
    EvictionResult.DENIED: "",
}


def preempt_for(
    state: SchedulerState, key: str, rank: Rank, waiting: Sequence[QueuedPod], now: float
) -> bool:
    """Say whether the waiter now has holds."""
    pods, case = [each.pod for each in waiting], state.evictions.case_of(key)
    if not state.evictions.watches_live or ineligible_reason(state, case, pods, now):
        return False
    job, context = preemptor_of(state, waiting), preemption_context(state, now)
    with with_usable_reservations(state, key, pods, now):
        preemption_plan = find_victims(state.planner, context, job, case.search)
    state.effort_left -= case.search.take_effort()
    if preemption_plan is None:
        _note(state, key, pods, protection_words(case.search))
        return False
    evictions = evictions_for(state, state.store.gangs.get(key), pods, preemption_plan)
    if not evictions and not _is_worth_a_hold(preemption_plan):
        return False
    if evictions and ungate_to_preempt(state, waiting):
        return False
    verdict = evict(state, evictions, now, together=True) if evictions else EvictionResult.GRANTED
    if evictions and verdict in (EvictionResult.GRANTED, EvictionResult.DRY_RUN):
        # If the waiter then does not start, the cause is one that Berth cannot see.
        case.paused_until = now + min(_PAUSE_SECONDS << min(case.attempts, 16), _MAX_PAUSE_SECONDS)
        case.attempts += verdict is EvictionResult.GRANTED
    _note(state, key, pods, _NOTES.get(verdict, ""))
    if verdict is EvictionResult.GRANTED:
        _hold(state, key, rank, preemption_plan, now)
    elif verdict is EvictionResult.DRY_RUN:
        dry_run_equivalent_pods(state, key, context, preemption_plan, now)
    return verdict is EvictionResult.GRANTED


def ineligible_reason(
    state: SchedulerState, case: PreemptionState, pods: Sequence[Pod], now: float
) -> str:
    """Say why nothing is evicted for these pods, whoever is in their way, or return ""."""
    queue_nodes = {state.queues.queue_node_of(pod) for pod in pods}
    if state.config.evictions is EvictionMode.DISABLED:
        return DISABLED
    if now < case.paused_until:
        rehearsing = state.config.evictions is EvictionMode.DRY_RUN
        return DRY_RUN if rehearsing else PAUSED if case.attempts else "an eviction was refused"
    if now < state.evictions.throttled_until:
        return _NOTES[EvictionResult.THROTTLED]
    if len(queue_nodes) > 1:
        return "nothing is evicted for a gang whose members are in different queues"
    if queue_nodes == {None} and not any(pod.managed for pod in pods):
        return "Berth evicts nothing for a pod that has no Queue and asks nothing of it"
    if not all(has_waited(state, pod, now) for pod in pods):
        return "its preemptionPolicy, or its preemption delay, lets nothing be evicted for it now"
    return (
        "nothing is evicted for it while readings are lost"
        if blocked_by_missing_metrics(state, pods)
        else ""
    )


def protection_words(progress: SearchState) -> str:
    objections = ", ".join(sorted(progress.blocking_reasons)[:3])
    return objections and f"pods in its way are protected by {objections}"


def has_waited(state: SchedulerState, pod: Pod, now: float) -> bool:
    return max(state.unix_time(now) - pod.since, 0) >= pod.traits.preemption_delay_seconds


def _is_worth_a_hold(preemption_plan: PreemptionPlan) -> bool:
    """Pods that are leaving anyway make the room. A hold ties the waiter to them."""
    soon = all(disruption.cost.work <= _SOON_SECONDS for disruption in preemption_plan.disruptions)
    return (
        soon
        and preemption_plan.entitlement >= Entitlement.WITHIN_FAIR_SHARE
        and bool(preemption_plan.disruptions)
    )


def _hold(
    state: SchedulerState, key: str, rank: Rank, preemption_plan: PreemptionPlan, now: float
) -> None:
    index = state.index
    victims = {
        allocation.pod.uid
        for disruption in preemption_plan.disruptions
        for allocation in disruption.allocations
    }
    for hold in preemption_plan.holds:
        index.put(replace(hold, state=AllocationState.CLEARING))
    plan = state.start_plan(key, rank, [hold.pod for hold in preemption_plan.holds], now)
    state.await_victims(plan, victims)
    for uid, hold in preemption_plan.placeholders.items():
        placeholder = replace(hold, state=AllocationState.STANDBY)
        state.reservations.add(uid, Reservation([placeholder], now + REPLACEMENT_SECONDS))


def _note(state: SchedulerState, key: str, pods: Sequence[Pod], note: str) -> None:
    case = state.evictions.cases[key]
    if note and note != case.note:
        subject = min(pods, key=lambda pod: pod.rank)
        state.outbox.append(RecordEvent(subject, "EvictionBlocked", note, series=key))
    case.note = note
