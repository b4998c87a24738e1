"""/preempt: kube-scheduler proposes victims on several nodes, and Berth allows at most one node.

kube-scheduler knows nothing of Queues or lost work. Where those matter, Berth first looks for
victims of its own, and if it finds them allows none of the proposals.
"""

from collections.abc import Mapping
from typing import NamedTuple

from extender.engine.allocate.precedence import OUTRANKED, outranks, with_usable_reservations
from extender.engine.evict.causes import PREEMPT_VERB
from extender.engine.evict.context import preemption_context, preemptor_of
from extender.engine.evict.eligibility import has_waited
from extender.engine.evict.evictor import EvictionResult, evict
from extender.engine.evict.large_searches import is_search_running
from extender.engine.evict.messages import comes_back, eviction, preemption_words
from extender.engine.evict.preemption import preempt_for
from extender.engine.evict.vouching import note_vouched
from extender.engine.lifecycle import await_victims, drop_plan, enqueue, start_plan
from extender.engine.missing_metrics import blocked_by_missing_metrics
from extender.engine.ownership import may_be_proposed
from extender.engine.pending_pods import observe_from_verb
from extender.index.allocations import AllocationState
from extender.model.pod import Pod
from extender.model.preemption import Admission
from extender.placement.gang.pod_sets import Peers
from extender.preemption.find import SearchState, find_victims
from extender.preemption.policy import VictimPolicy
from extender.preemption.proposals import Proposal, cheapest_proposal, choose_proposal
from extender.queues.entitlement import quota_request_of
from extender.state.config import EvictionMode
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.units import Plan


class ProposedVictims(NamedTuple):
    """The pods that kube-scheduler would delete from one node."""

    uids: tuple[str, ...]
    budget_violations: int = 0


Proposals = Mapping[str, ProposedVictims]


def preempt(
    state: SchedulerState, pod: Pod, proposals: Proposals, now: float, *, watches_live: bool = True
) -> dict[str, ProposedVictims]:
    """Return the one proposal that may go ahead, if any. Its victims then count as leaving."""
    is_placed = pod.uid in state.index.allocations or pod.node
    if is_placed or state.store.is_deleted(pod.uid) or not (state.synced and watches_live):
        return {}
    if known := state.store.pending.get(pod.uid):
        _note_proposed(state, known, proposals)
    has_queue = state.queues.queue_node_of(pod) is not None
    is_planned = pod.managed or has_queue
    members = [(pod, state.planner.key_of(pod))]
    only_waits = state.planner.fits_but_for_held_spreads(members, Peers())
    if only_waits or (is_planned and not _is_eligible(state, pod, now)):
        return {}
    proposed = (state.store.pods.get(uid) for each in proposals.values() for uid in each.uids)
    loses_work = any(each and each.node and not comes_back(each) for each in proposed)
    if (has_queue or (pod.managed and loses_work)) and pod.uid and state.watches_live:
        pending = observe_from_verb(state, pod, now)
        _note_proposed(state, pending, proposals)
        if not state.fits(state.planner.key_of(pending.pod)):
            enqueue(state, pending)
        if not _may_search(state) or preempt_for(state, pending, [pending], now):
            return {}
    with with_usable_reservations(state, pod.uid, [pod], now):
        options = filter(None, (_vet(state, pod, *each) for each in proposals.items()))
        policy = VictimPolicy(preemption_context(state, now), [pod])
        if is_planned:
            chosen = choose_proposal(state.planner, policy, options)
        else:
            own = _own_proposal(state, policy, proposals) if loses_work else None
            chosen = cheapest_proposal(policy, [*options, own] if own else [*options])
    if chosen is None or not _is_allowed(state, pod, chosen, now):
        return {}
    if pod.uid and is_planned:
        _hold(state, pod, chosen, now)
    uids = tuple(victim.uid for victim in chosen.victims)
    return {chosen.node: ProposedVictims(uids)} if uids else {}


def _may_search(state: SchedulerState) -> bool:
    return state.preemption_budget.effort_left > 0 and not is_search_running(state)


def _note_proposed(state: SchedulerState, pending: PendingPod, proposals: Proposals) -> None:
    note_vouched(state, pending, state.index.node_names.offer(list(proposals)).rows)


def _is_eligible(state: SchedulerState, pod: Pod, now: float) -> bool:
    pending = state.store.pending.get(pod.uid)
    if (pod.gang and not pod.gang.is_trivial) or pod.error or state.queues.rejection(pod):
        return False
    if state.planner.rejection([pod]):
        return False
    if (pending and pending.backoff_refusal(now)) or blocked_by_missing_metrics(state, [pod]):
        return False
    if pending and (pending.pod.traits.admission is Admission.SURGE or pending.pod.replaces_idle):
        return False
    return has_waited(state, pod, now)


def _own_proposal(state: SchedulerState, policy: VictimPolicy, given: Proposals) -> Proposal | None:
    """Return Berth's own victims for a pod that it does not plan, if they are on a given node."""
    [pod], search = policy.pods, SearchState()
    if not _may_search(state):
        return None
    context = policy.context._replace(may_move=False)
    found = find_victims(state.planner, context, preemptor_of(state, [PendingPod(pod)]), search)
    state.preemption_budget.effort_left -= search.take_effort()
    if found is None or (node := found.holds[0].node) not in given:
        return None
    return _vet(state, pod, node, ProposedVictims(tuple(each.pod.uid for each in found.victims)))


def _vet(state: SchedulerState, pod: Pod, node: str, victims: ProposedVictims) -> Proposal | None:
    """Sort proposed victims into pods to delete and holds to revoke, or turn the proposal down.

    To kube-scheduler, a pod that waits in /bind looks like a running one.
    """
    if node not in state.index.nodes or victims.budget_violations or not victims.uids:
        return None
    running: list[Pod] = []
    plans: set[Plan] = set()
    for uid in dict.fromkeys(victims.uids):
        allocation = state.index.allocations.get(uid)
        if allocation is None or allocation.node != node:
            return None
        if allocation.state is AllocationState.BOUND:
            running.append(allocation.pod)
        elif uid in state.plans.by_member:
            plans.add(state.plans.by_member[uid])
        else:
            return None
    if _is_protected(state, pod, running):
        return None
    if not all(outranks(state, quota_request_of(state.fair_share, [pod]), plan) for plan in plans):
        return None
    return Proposal(node, tuple(running), tuple(uid for plan in plans for uid in plan.members))


def _is_protected(state: SchedulerState, pod: Pod, victims: list[Pod]) -> bool:
    """Say whether a victim is another scheduler's, or a gang would run on below its minimum."""
    victims = [victim for victim in victims if not victim.terminating]
    if not all(may_be_proposed(state, victim, pod) for victim in victims):
        return True
    lost = {victim.uid for victim in victims} | state.protections.pending_evictions.keys()
    return any(
        gang.running.keys() - lost or any(uid in state.index.holds for uid in gang.pending)
        for gang in {gang for victim in victims for gang in state.store.groups_of(victim)}
        if not gang.meets_minimum_without(lost)
    )


def _is_allowed(state: SchedulerState, pod: Pod, chosen: Proposal, now: float) -> bool:
    """Ask the evictor. A request without a UID is a question, and is not counted."""
    staying = [each for each in chosen.victims if not state.index.allocations[each.uid].leaving]
    if not (staying and pod.uid):
        return not staying or state.config.evictions is EvictionMode.ENABLED
    whom, reason = f"pod {pod.key}", PREEMPT_VERB.reason
    evictions = [eviction(each, reason, preemption_words(each, whom, pod)) for each in staying]
    return evict(state, PREEMPT_VERB, evictions, now) is EvictionResult.GRANTED


def _hold(state: SchedulerState, pod: Pod, chosen: Proposal, now: float) -> None:
    for uid in chosen.revoked:
        if plan := state.plans.by_member.get(uid):
            drop_plan(state, plan, OUTRANKED)
    pending = observe_from_verb(state, pod, now)
    hold_state = AllocationState.CLEARING if chosen.victims else AllocationState.PLANNED
    state.index.put(state.index.new_hold(pending.pod, chosen.node, hold_state))
    plan = start_plan(state, pending, [pending.pod], now)
    if chosen.victims:
        await_victims(state, plan, {victim.uid for victim in chosen.victims})
