"""/filter: which of the offered nodes may the pod have?

A lone pod gets a hold on the best node, and a shortlist that starts with it. A gang's member gets
its planned node, or is refused until the gang has a plan. A pod that asks nothing of Berth is only
kept off held room. A request without a UID is a question, and changes nothing.
"""

from extender.engine.admission import settle_admissions
from extender.engine.allocate.allocate import allocate, try_plan
from extender.engine.allocate.arrival_order import swap_into_offer
from extender.engine.allocate.members import gang_refusal, is_gang_being_evicted, unknown_level
from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.allocate.withheld_nodes import (
    note_missed_hold,
    note_offered_again,
    note_withheld,
)
from extender.engine.devices.claims import awaits_claim_write, is_being_deallocated, takes_dra_gpus
from extender.engine.evict.vouching import note_vouched
from extender.engine.lifecycle import dequeue, enqueue, review_node, start_plan
from extender.engine.pending_pods import observe_from_verb
from extender.engine.run_times import update_deferral
from extender.engine.verbs.filter_result import (
    FilterResult,
    keep_off_holds,
    only_node,
    refuse_all,
    shortlist,
)
from extender.index.allocations import AllocationState
from extender.index.node_names import OfferedNodes
from extender.index.node_table import DRA_GPUS
from extender.model.pod import Pod
from extender.model.refusal import PodRefusal, Refusal
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import NOT_SYNCED, SchedulerState
from extender.state.units import Plan, UnitPhase


def filter_nodes(state: SchedulerState, pod: Pod, offer: OfferedNodes, now: float) -> FilterResult:
    if error := _request_error(state, pod):
        return FilterResult(error=error)
    known = state.store.pods.get(pod.uid)
    # Bad input changes nothing. If the pod really is invalid, the watch will show it.
    believed = not pod.error or (known is not None and known.error == pod.error)
    pending = observe_from_verb(state, pod, now) if pod.uid and believed else None
    settle_admissions(state, now)
    if pod.error:
        result = refuse_all(state, offer, PodRefusal(Refusal.BAD_POD, pod.error))
    elif pending is None:
        result = _answer_question(state, pod, offer)
    else:
        note_vouched(state, pending, offer.rows)
        result = _decide(state, pending, offer, now)
        if state.index.table.any_flags & DRA_GPUS:
            result = _with_claims_written(state, pending.pod, offer, result, now)
        if plan := state.plans.by_member.get(pod.uid):
            (plan.passed.add if result.any_passed else plan.passed.discard)(pod.uid)
    if pending:
        pending.refused_by_berth, pending.unused_holds = not result.any_passed, 0
        if pending.refused_by_berth and not state.store.unstarted_gang_of(pod):
            enqueue(state, pending)
    return result


def hold_before_filter(state: SchedulerState, pending: PendingPod, now: float) -> bool:
    """Decide for a lone pod as if all nodes were offered, and say whether it now has a hold."""
    pod, every_node = pending.pod, OfferedNodes(state.index.node_names.all_rows)
    with with_usable_reservations(state, pod.uid, [pod], now):
        if pending.backoff_refusal(now) or state.planner.refusal_of(pod):
            return False
        if state.planner.key_of(pod).claim_refusal:
            return False
        if not _hold_best(state, pending, every_node, now).passed:
            return False
    state.scheduling_queue.newcomers.pop(pending, None)
    return True


def _request_error(state: SchedulerState, pod: Pod) -> str:
    if pod.managed and not state.synced:
        return NOT_SYNCED
    known = state.store.pods.get(pod.uid)
    if node := pod.node or (known.node if known else ""):
        return f"pod {pod.key} is already bound to node {node}"
    if state.store.is_deleted(pod.uid) or pod.terminating:
        return f"pod {pod.key} was deleted"
    hold = state.index.holds.get(pod.uid)
    if hold and hold.state is AllocationState.BINDING:
        return f"pod {pod.key} is being bound to node {hold.node}"
    return ""


def _answer_question(state: SchedulerState, pod: Pod, offer: OfferedNodes) -> FilterResult:
    if refusal := state.planner.refusal_of(pod):
        return refuse_all(state, offer, refusal)
    if not pod.managed:
        return keep_off_holds(state, pod, offer)
    return shortlist(state, pod, offer, state.rank_nodes(pod, offer.rows))


def _decide(
    state: SchedulerState, pending: PendingPod, offer: OfferedNodes, now: float
) -> FilterResult:
    pod = pending.pod
    if pod.claim_keys and is_being_deallocated(state, pod):
        return refuse_all(state, offer, PodRefusal(Refusal.ALLOCATING_DEVICES))
    if pending.withheld:
        note_offered_again(state, pending, offer.rows)
    if not ((plan := state.plans.by_member.get(pod.uid)) and plan.victims):
        # A gang's extra member comes after the minimum of any other gang, however young.
        update_deferral(state, pending)
        allocate(state, now, down_to=None if pod.gang else pending.rank)
    state.scheduling_queue.newcomers.pop(pending, None)
    plan, unit = state.plans.by_member.get(pod.uid), state.store.unit_of(pending)
    if plan and plan.unit.phase is UnitPhase.CLEARING:
        return refuse_all(state, offer, PodRefusal(Refusal.VICTIMS_LEAVING))
    if plan and plan.unit is not pending:
        return _follow_gang_plan(state, pending, plan, offer, now)
    if plan is None and isinstance(unit, Gang):
        return refuse_all(state, offer, gang_refusal(state, unit))
    refusal = pod.gang and unknown_level(state, pod.gang.topology_requests)
    if refusal := refusal or unit.backoff_refusal(now):
        return refuse_all(state, offer, refusal)
    result = _place_alone(state, pending, offer, now)
    if result.any_passed or plan or Refusal.GANG_QUEUED in result.counts:
        return result
    # Refused, it would have running pods preempted while room is held for pods that it outranks.
    if state.lookahead.held and try_plan(state, pending, [pending], now) is None:
        return _place_alone(state, pending, offer, now)
    return result


def _with_claims_written(
    state: SchedulerState, pod: Pod, offer: OfferedNodes, result: FilterResult, now: float
) -> FilterResult:
    """Pass a pod to DRA devices only on its held node, and once Berth's choices are written."""
    hold = state.index.holds.get(pod.uid)
    if not (hold and takes_dra_gpus(state, pod, result.passed)):
        return result
    state.plans.by_member[pod.uid].passed.discard(pod.uid)
    if awaits_claim_write(state, hold, now):
        return refuse_all(state, offer, PodRefusal(Refusal.ALLOCATING_DEVICES))
    return result if result.passed == [hold.node] else only_node(state, offer, hold.node)


def _place_alone(
    state: SchedulerState, pending: PendingPod, offer: OfferedNodes, now: float
) -> FilterResult:
    pod, plan = pending.pod, pending.plan
    with with_usable_reservations(state, pod.uid, [pod], now):
        if plan is None and (refusal := _queue_refusal(state, pod)):
            return refuse_all(state, offer, refusal)
        if plan is None and not pod.managed:
            result = keep_off_holds(state, pod, offer)
        else:
            result = _hold_best(state, pending, offer, now)
        if result.any_passed:
            dequeue(state, pending)
            if plan:
                plan.missed.pop(pod.uid, None)
        elif plan:
            note_missed_hold(state, pending, plan, offer.rows, now)
        else:
            note_withheld(state, pending, offer.rows, now)
    return result


def _queue_refusal(state: SchedulerState, pod: Pod) -> PodRefusal | None:
    """Return why the pod's Queue does not let it start now: a limit, or units ahead of it."""
    if refusal := state.planner.refusal_of(pod):
        return refusal
    queue = state.scheduling_queue
    others_due = (
        queue.has_due
        and state.synced
        and not (queue.paused_for and queue.paused_for.key == pod.uid)
    )
    if (others_due and state.queues.queue_node_of(pod)) or is_gang_being_evicted(state, pod):
        return PodRefusal(Refusal.GANG_QUEUED)
    return None


def _hold_best(
    state: SchedulerState, pending: PendingPod, offer: OfferedNodes, now: float
) -> FilterResult:
    """Rank the offer without the pod's own hold, and put that hold on the best node."""
    pod, index = pending.pod, state.index
    held = index.holds.get(pod.uid)
    is_nominee = offer.size == 1 and pod.uid in state.lookahead.nominees
    if held and is_nominee and _is_offered(state, held.node, offer):
        return FilterResult([held.node])
    with index.trial() as trial:
        trial.remove(pod.uid)
        result = shortlist(state, pod, offer, state.rank_nodes(pod, offer.rows, closest=True))
        if not result.passed:
            # Holds that wait for pods to leave may overlap this one, which comes before them.
            is_kept = held and _is_offered(state, held.node, offer)
            return FilterResult([held.node]) if held and is_kept else result
        best = result.passed[0]
        if held is None or held.node != best:
            trial.hold(pod, best)
            trial.commit()
    earlier = state.journal.placement_reasons.get(pod.uid)
    if result.placement_reason and not (earlier and earlier.victims and earlier.node == best):
        state.journal.placement_reasons[pod.uid] = result.placement_reason
    if held is None:
        start_plan(state, pending, [pod], now)
    elif held.node != best:
        review_node(state, held.node)
    return result


def _follow_gang_plan(
    state: SchedulerState, pending: PendingPod, plan: Plan, offer: OfferedNodes, now: float
) -> FilterResult:
    """Give a gang's member its held node. If that is not offered, move its hold to one that is.

    Rather than leave a domain that it prefers, the gang is first planned once more.
    """
    index, uid = state.index, pending.key
    is_offered = _is_offered(state, index.holds[uid].node, offer)
    if not (is_offered or swap_into_offer(state, pending, plan, offer.rows)):
        near = OfferedNodes(state.planner.rows_near(index.holds[uid], offer.rows))
        if not _hold_best(state, pending, offer if plan.unit.backoff else near, now).passed:
            note_missed_hold(state, pending, plan, offer.rows, now)
        if uid not in index.holds:
            return refuse_all(state, offer, PodRefusal(Refusal.GANG_DOES_NOT_FIT))
    result = only_node(state, offer, index.holds[uid].node)
    if result.passed:
        plan.missed.pop(uid, None)
    return result


def _is_offered(state: SchedulerState, node: str, offer: OfferedNodes) -> bool:
    return state.index.node_infos[node].row in offer.rows
