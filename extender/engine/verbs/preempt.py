"""`/preempt`: kube-scheduler proposes victims on several nodes; Berth allows at most one node."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from extender.engine.allocate.precedence import OUTRANKED, outranks, with_usable_reservations
from extender.engine.events import enqueue_unless_it_fits, observe_from_verb
from extender.engine.evict.context import preemption_context, preemptor_of
from extender.engine.evict.evictor import EvictionResult, leave_to_scheduler
from extender.engine.evict.messages import PREEMPTED, eviction, preemption_words
from extender.engine.evict.preemption import has_waited, preempt_for
from extender.engine.telemetry_events import blocked_by_missing_metrics
from extender.index.allocations import AllocationState
from extender.model.pod import Pod
from extender.model.preemption import Recovery
from extender.preemption.find import SearchState, find_victims
from extender.preemption.policy import VictimPolicy
from extender.preemption.proposals import Proposal, cheapest_proposal, choose_proposal
from extender.queues.entitlement import quota_request_of
from extender.state.config import EvictionMode
from extender.state.plans import Plan
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState


class ProposedVictims(NamedTuple):
    uids: tuple[str, ...]
    budget_violations: int = 0


def preempt(
    state: SchedulerState,
    pod: Pod,
    proposals: Mapping[str, ProposedVictims],
    now: float,
    *,
    watches_live: bool = True,
) -> dict[str, ProposedVictims]:
    """Return the one proposal that may go ahead, if any. `fresh` is whether the watches are live.

    Its victims count as leaving from then on, so the next call sees them gone.
    """
    known = pod.uid in state.index.allocations or state.store.is_deleted(pod.uid) or pod.node
    if known or not (state.synced and watches_live):
        return {}
    queue_node = state.queues.queue_node_of(pod)
    is_planned = pod.managed or queue_node is not None
    if is_planned and not _may_preempt(state, pod, now):
        return {}
    # kube-scheduler knows nothing of queues or lost work, so Berth's own choice comes first.
    loses_work = any(_loses_work(state, each.uids) for each in proposals.values())
    if (queue_node or (pod.managed and loses_work)) and pod.uid and state.evictions.watches_live:
        pending = observe_from_verb(state, pod, now)
        enqueue_unless_it_fits(state, pending, {})
        if state.effort_left <= 0 or preempt_for(state, pod.uid, pod.rank, [pending], now):
            return {}
    with with_usable_reservations(state, pod.uid, [pod], now):
        options = filter(None, (_clearance(state, pod, *each) for each in proposals.items()))
        policy = VictimPolicy(preemption_context(state, now), [pod])
        if is_planned:
            chosen = choose_proposal(state.planner, policy, options)
        else:
            own = _own_clearance(state, policy, proposals) if loses_work else []
            chosen = cheapest_proposal(policy, [*options, *own])
    if chosen is None or not _permitted(state, pod, chosen, now):
        return {}
    if pod.uid and is_planned:
        _take_hold(state, pod, chosen, now)
    uids = tuple(victim.uid for victim in chosen.victims)
    return {chosen.node: ProposedVictims(uids)} if uids else {}


def _loses_work(state: SchedulerState, uids: Iterable[str]) -> bool:
    victims = filter(None, map(state.store.pods.get, uids))
    return any(
        each.node and each.traits.if_evicted.recovery is not Recovery.REPLACED for each in victims
    )


def _own_clearance(
    state: SchedulerState, policy: VictimPolicy, proposals: Mapping[str, ProposedVictims]
) -> list[Proposal]:
    """For a pod that Berth holds nothing for: its own choice of victims, if on a proposed node."""
    [pod], progress = policy.pods, SearchState()
    if pod.has_external_constraints or state.effort_left <= 0:
        return []
    context = policy.context._replace(may_move=False)
    preemption_plan = find_victims(
        state.planner, context, preemptor_of(state, [QueuedPod(pod)]), progress
    )
    state.effort_left -= progress.take_effort()
    if preemption_plan is None or (node := preemption_plan.holds[0].node) not in proposals:
        return []
    uids = tuple(
        allocation.pod.uid
        for disruption in preemption_plan.disruptions
        for allocation in disruption.allocations
    )
    return [*filter(None, [_clearance(state, pod, node, ProposedVictims(uids))])]


def _may_preempt(state: SchedulerState, pod: Pod, now: float) -> bool:
    alone = pod.gang is None or pod.gang.is_trivial
    hindered = pod.error or state.backed_off(pod.uid, now) or state.queues.rejection(pod)
    return (
        alone
        and not (hindered or blocked_by_missing_metrics(state, [pod]))
        and has_waited(state, pod, now)
    )


def _permitted(state: SchedulerState, pod: Pod, chosen: Proposal, now: float) -> bool:
    """kube-scheduler deletes these itself, but the switch and the cap hold all the same."""
    staying = [
        victim for victim in chosen.victims if not state.index.allocations[victim.uid].leaving
    ]
    if not (staying and pod.uid):
        return not staying or state.config.evictions is EvictionMode.ENABLED
    evictions = [
        eviction(victim, PREEMPTED, preemption_words(victim, f"pod {pod.key}", pod))
        for victim in staying
    ]
    return leave_to_scheduler(state, evictions, now) is EvictionResult.GRANTED


def _clearance(
    state: SchedulerState, pod: Pod, node: str, victims: ProposedVictims
) -> Proposal | None:
    """Sort a proposal into pods to delete and holds to revoke, or turn it down.

    To kube-scheduler, a pod that waits in `/bind` looks like a running one.
    """
    if node not in state.index.nodes or victims.budget_violations or not victims.uids:
        return None
    running: list[Pod] = []
    plans: set[Plan] = set()
    for uid in dict.fromkeys(victims.uids):
        allocation = state.index.allocations.get(uid)
        if (
            allocation is None
            or allocation.node != node
            or allocation.state is AllocationState.BINDING
        ):
            return None
        if allocation.state is AllocationState.BOUND:
            running.append(allocation.pod)
        elif uid in state.plans.by_member:
            plans.add(state.plans.by_member[uid])
        else:
            return None
    quota_request = quota_request_of(state.fair_share, [pod])
    if _protected(state, pod, running) or not all(
        outranks(state, quota_request, plan) for plan in plans
    ):
        return None
    return Proposal(node, tuple(running), tuple(uid for plan in plans for uid in plan.members))


def _protected(state: SchedulerState, pod: Pod, victims: list[Pod]) -> bool:
    """Other schedulers' pods stay, and no gang is left running below a minimum."""
    victims = [victim for victim in victims if not victim.terminating]
    schedulers = state.config.scheduler_names | {pod.scheduler}
    if any(victim.scheduler not in schedulers for victim in victims):
        return True
    lost = {victim.uid for victim in victims} | state.evictions.protections.pending_evictions.keys()
    return any(
        gang.running.keys() - lost or any(uid in state.index.holds for uid in gang.pending)
        for gang in {gang for victim in victims for gang in state.store.groups_of(victim)}
        if not gang.meets_minimum_without(lost)
    )


def _take_hold(engine: SchedulerState, pod: Pod, chosen: Proposal, now: float) -> None:
    for uid in chosen.revoked:
        if plan := engine.plans.by_member.get(uid):
            engine.drop_plan(plan, OUTRANKED)
    pod = observe_from_verb(engine, pod, now).pod
    state = AllocationState.CLEARING if chosen.victims else AllocationState.PLANNED
    engine.index.put(engine.index.new_hold(pod, chosen.node, state))
    plan = engine.start_plan(pod.uid, pod.rank, [pod], now)
    if chosen.victims:
        engine.await_victims(plan, {victim.uid for victim in chosen.victims})
