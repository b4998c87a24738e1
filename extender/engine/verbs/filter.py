"""`/filter`: which of the offered nodes may the pod have?"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from extender.engine.allocate.allocate import allocate, gang_refusal, try_plan
from extender.engine.allocate.members import unknown_level
from extender.engine.allocate.nomination import SMALL_CLUSTER
from extender.engine.allocate.precedence import is_gang_being_evicted, with_usable_reservations
from extender.engine.allocate.withheld_nodes import learn_from_offer, note_miss, unlearn_from_offer
from extender.engine.events import observe_from_verb
from extender.index.allocations import AllocationState
from extender.index.node_names import OfferedNodes
from extender.model.pod import Pod
from extender.model.refusal import REASON_PREFIX, PodRefusal, Refusal
from extender.placement.ranking import Ranking, count_refusals
from extender.queues.limits import refusal_of
from extender.state.journal import PlacementReason
from extender.state.plans import Plan
from extender.state.pods import QueuedPod
from extender.state.state import NOT_SYNCED, SchedulerState

SHORTLIST = 16
SMALL_OFFER = SMALL_CLUSTER
"""Replies to offers up to this size account for every node, for people who read them. Of a larger
one, kube-scheduler reads the refusals only when no node passes."""

_REASONS = {refusal.value: REASON_PREFIX + refusal.text for refusal in Refusal}


@dataclass(slots=True)
class FilterResult:
    passed: list[str] | None = field(default_factory=list)
    """Best first. None means the whole offer, as it came."""
    refused: dict[str, str] = field(default_factory=dict)
    counts: dict[Refusal, int] = field(default_factory=dict)
    error: str = ""
    placement_reason: PlacementReason | None = None


def filter_nodes(
    state: SchedulerState, pod: Pod, offered_nodes: OfferedNodes, now: float
) -> FilterResult:
    if error := _cannot_answer(state, pod):
        return FilterResult(error=error)
    known = state.store.pods.get(pod.uid)
    # Bad input changes nothing. If the fault is real, the watch will show it.
    believed = not pod.error or (known is not None and known.error == pod.error)
    pending = observe_from_verb(state, pod, now) if pod.uid and believed else None
    if pod.error:
        filtered = _refuse_all(state, offered_nodes, PodRefusal(Refusal.BAD_POD, pod.error))
    elif pending is None:
        filtered = _dry_run(state, pod, offered_nodes)
    else:
        filtered = _decide(state, pending, offered_nodes, now)
    if pending:
        pending.refused_by_berth, pending.unused_holds = filtered.passed == [], 0
        if pending.refused_by_berth and not state.store.unstarted_gang_of(pod):
            state.enlist(pending)
    return filtered


def hold_before_filter(state: SchedulerState, pending: QueuedPod, now: float) -> bool:
    """Decide for a lone pod as if all nodes were offered. Say whether it now holds."""
    pod, every = pending.pod, OfferedNodes(state.index.node_names.all_rows)
    with with_usable_reservations(state, pod.uid, [pod], now):
        if state.backed_off(pod.uid, now) or refusal_of(state.queues, pod):
            return False
        if not _hold_best(state, pending, None, every, now).passed:
            return False
    state.newcomers.pop(pod.uid, None)
    return True


def _cannot_answer(state: SchedulerState, pod: Pod) -> str:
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


def _dry_run(state: SchedulerState, pod: Pod, offered_nodes: OfferedNodes) -> FilterResult:
    if pod_refusal := refusal_of(state.queues, pod):
        return _refuse_all(state, offered_nodes, pod_refusal)
    if not pod.managed:
        return _keep_off_holds(state, pod, offered_nodes)
    return _shortlist(state, pod, offered_nodes, state.rank_nodes(pod, offered_nodes.rows))


def _decide(
    state: SchedulerState, pending: QueuedPod, offered_nodes: OfferedNodes, now: float
) -> FilterResult:
    pod = pending.pod
    if pending.withheld:
        unlearn_from_offer(state, pending, offered_nodes)
    allocate(state, now, down_to=pod.rank)
    state.newcomers.pop(pod.uid, None)
    plan = state.plans.by_member.get(pod.uid)
    if plan and plan.victims:
        return _refuse_all(state, offered_nodes, PodRefusal(Refusal.VICTIMS_LEAVING))
    if plan and plan.key != pod.uid:
        return _follow_plan(state, pending, plan, offered_nodes, now)
    if plan is None and (gang := state.store.unstarted_gang_of(pod)):
        return _refuse_all(state, offered_nodes, gang_refusal(state, gang))
    pod_refusal = pod.gang and unknown_level(state, pod.gang.topology_requests)
    if pod_refusal := pod_refusal or state.backed_off(state.store.key_of(pod), now):
        return _refuse_all(state, offered_nodes, pod_refusal)
    filtered = _take_turn(state, pending, plan, offered_nodes, now)
    if filtered.passed != [] or plan or Refusal.GANG_QUEUED in filtered.counts:
        return filtered
    # Refused, it would have running pods preempted while room is held for pods that it outranks.
    if state.lookahead.held and not try_plan(state, pod.uid, pod.rank, [pending], now):
        return _take_turn(state, pending, state.plans.by_key[pod.uid], offered_nodes, now)
    return filtered


def _take_turn(
    state: SchedulerState,
    pending: QueuedPod,
    plan: Plan | None,
    offered_nodes: OfferedNodes,
    now: float,
) -> FilterResult:
    pod = pending.pod
    with with_usable_reservations(state, pod.uid, [pod], now):
        if plan is None and (pod_refusal := _queue_obstacle(state, pod)):
            return _refuse_all(state, offered_nodes, pod_refusal)
        return _place_alone(state, pending, plan, offered_nodes, now)


def _queue_obstacle(state: SchedulerState, pod: Pod) -> PodRefusal | None:
    pod_refusal = refusal_of(state.queues, pod)
    out_of_turn = (
        state.scheduling_queue.has_due and state.synced and state.queues.queue_node_of(pod)
    )
    waits = out_of_turn or is_gang_being_evicted(state, pod)
    return pod_refusal or (PodRefusal(Refusal.GANG_QUEUED) if waits else None)


def _place_alone(
    state: SchedulerState,
    pending: QueuedPod,
    plan: Plan | None,
    offered_nodes: OfferedNodes,
    now: float,
) -> FilterResult:
    pod = pending.pod
    if plan is None and not pod.managed:
        filtered = _keep_off_holds(state, pod, offered_nodes)
    else:
        filtered = _hold_best(state, pending, plan, offered_nodes, now)
    if filtered.passed != []:
        state.scheduling_queue.remove(pod.uid)
        if plan:
            plan.missed.pop(pod.uid, None)
    elif plan:
        note_miss(state, pending, plan, offered_nodes, now)
    else:
        learn_from_offer(state, pending, offered_nodes, now)
    return filtered


def _keep_off_holds(state: SchedulerState, pod: Pod, offered_nodes: OfferedNodes) -> FilterResult:
    verdicts = state.planner.unmanaged_verdicts(pod.shape, offered_nodes.rows)
    if not verdicts.any():
        return FilterResult(passed=None)
    passed = [
        *state.index.node_names.names_of(offered_nodes.rows[verdicts == 0]),
        *offered_nodes.unknown,
    ]
    return _reply(state, OfferedNodes(offered_nodes.rows), passed, verdicts)


def _hold_best(
    state: SchedulerState,
    pending: QueuedPod,
    plan: Plan | None,
    offered_nodes: OfferedNodes,
    now: float,
) -> FilterResult:
    """Rank the offer without the pod's own hold, and put that hold on the best node."""
    pod, index = pending.pod, state.index
    held = index.holds.get(pod.uid)
    nominated = held and offered_nodes.size == 1 and pod.uid in state.lookahead.nominees
    if held and nominated and index.node_infos[held.node].row in offered_nodes.rows:
        return FilterResult([held.node])
    with index.trial() as trial:
        trial.remove(pod.uid)
        filtered = _shortlist(
            state, pod, offered_nodes, state.rank_nodes(pod, offered_nodes.rows, closest=True)
        )
        if not filtered.passed:
            # Holds that wait for pods to leave may overlap this one, which comes before them.
            stands = held and index.node_infos[held.node].row in offered_nodes.rows
            return FilterResult([held.node]) if held and stands else filtered
        best = filtered.passed[0]
        if held is None or held.node != best:
            trial.hold(pod, best)
            trial.commit()
    earlier = state.journal.placement_reasons.get(pod.uid)
    if filtered.placement_reason and not (earlier and earlier.victims and earlier.node == best):
        state.journal.placement_reasons[pod.uid] = filtered.placement_reason
    if plan is None:
        state.start_plan(pod.uid, pod.rank, [pod], now)
    elif held and held.node != best:
        state.review_node(held.node)
    return filtered


def _follow_plan(
    state: SchedulerState, pending: QueuedPod, plan: Plan, offered_nodes: OfferedNodes, now: float
) -> FilterResult:
    """Give a gang member its held node. If that is not on offer, move its hold to one that is.

    Rather than leave a domain that it prefers, the gang is first planned once more.
    """
    index, uid = state.index, pending.pod.uid
    if index.node_infos[index.holds[uid].node].row not in offered_nodes.rows:
        near = OfferedNodes(state.planner.rows_near(index.holds[uid], offered_nodes.rows))
        choice = offered_nodes if plan.key in state.scheduling_queue.backoffs else near
        if not _hold_best(state, pending, plan, choice, now).passed:
            note_miss(state, pending, plan, offered_nodes, now)
        if uid not in index.holds:
            return _refuse_all(state, offered_nodes, PodRefusal(Refusal.GANG_DOES_NOT_FIT))
    node = index.holds[uid].node
    elsewhere = offered_nodes.rows != index.node_infos[node].row
    if not elsewhere.all():
        plan.missed.pop(uid, None)
    verdicts = elsewhere.astype(np.uint8) * np.uint8(Refusal.PLANNED_ELSEWHERE)
    return _reply(state, offered_nodes, [] if elsewhere.all() else [node], verdicts)


def _shortlist(
    state: SchedulerState, pod: Pod, offered_nodes: OfferedNodes, ranking: Ranking
) -> FilterResult:
    """kube-scheduler scores only what passes, and given one node it skips `/prioritize` too.

    In a large cluster that round trip is worth more than a second opinion on equally good nodes.
    """
    length = state.config.shortlist or (SHORTLIST if offered_nodes.size <= SMALL_OFFER else 1)
    best = ranking.best(None if pod.has_soft_preferences else max(length, 2))
    names = state.index.node_names.names_of(ranking.rows[best])
    passed = names if pod.has_soft_preferences else names[:length]
    filtered = _reply(state, offered_nodes, passed, ranking.verdicts)
    if names:
        lead = (names[1], ranking.deciding_score(best[0], best[1])) if names[1:] else ("", "")
        filtered.placement_reason = PlacementReason(
            names[0], offered_nodes.size - sum(filtered.counts.values()), *lead
        )
    return filtered


def _reply(
    state: SchedulerState,
    offered_nodes: OfferedNodes,
    passed: list[str],
    verdicts: NDArray[np.uint8],
) -> FilterResult:
    filtered = FilterResult(passed, counts=count_refusals(verdicts))
    if offered_nodes.unknown:
        filtered.counts[Refusal.UNKNOWN_NODE] = len(offered_nodes.unknown)
        filtered.refused = dict.fromkeys(offered_nodes.unknown, _REASONS[Refusal.UNKNOWN_NODE])
    if not passed or offered_nodes.size <= SMALL_OFFER:
        refused = np.flatnonzero(verdicts)
        names = state.index.node_names.names_of(offered_nodes.rows[refused])
        reasons = map(_REASONS.__getitem__, verdicts[refused].tolist())
        filtered.refused.update(zip(names, reasons, strict=True))
    return filtered


def _refuse_all(
    state: SchedulerState, offered_nodes: OfferedNodes, pod_refusal: PodRefusal
) -> FilterResult:
    names = [*state.index.node_names.names_of(offered_nodes.rows), *offered_nodes.unknown]
    refused = dict.fromkeys(names, REASON_PREFIX + pod_refusal.text)
    return FilterResult(refused=refused, counts={pod_refusal.refusal: len(names)})
