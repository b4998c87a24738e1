"""One search for the replicas that wait behind a preemptor.

Each search has a cost that grows with the cluster, which a workload's pods should not all pay. They
stay units of their own: each has its own victims, its hold and its turn at the rate limit.
"""

import math
from collections.abc import Iterator
from itertools import islice, takewhile

from extender.engine.evict.context import find_victims_for, preemptor_of
from extender.preemption.find import PreemptionPlan, SearchState
from extender.preemption.scenario import Disruption, DisruptionCost, PreemptionReason
from extender.queues.limits import first_exceeded_limit
from extender.state.pods import GateState, PendingPod
from extender.state.state import SchedulerState

_MAX_PODS = 16
_SHARED_REASONS = ({PreemptionReason.RECLAIM}, {PreemptionReason.PREEMPT})


def replicas_behind(state: SchedulerState, head: PendingPod) -> list[PendingPod]:
    """Return the pods whose turn comes right after this one's, for as long as they are like it."""
    if head.pod.gang or head.pod.shape.share or state.placement_key(head).has_cluster_rules:
        return []

    def is_alike(each: PendingPod) -> bool:
        is_ready = each.gate is GateState.OPEN and each.was_tried and not each.backoff
        is_ready = is_ready and not (each.preemption and each.preemption.paused_until)
        return is_ready and each.pod.traits == head.pod.traits

    behind = islice(state.scheduling_queue.next_in_turn(head), _MAX_PODS)
    return list(takewhile(is_alike, (each for each in behind if isinstance(each, PendingPod))))


def shared_plans(
    state: SchedulerState, replicas: list[PendingPod], first: PreemptionPlan, now: float
) -> Iterator[tuple[PendingPod, PreemptionPlan]]:
    """Yield a plan for each, if together they have the right and the reason that `first` had.

    A plan is good only if all before it have been carried out.
    """
    reasons, pods = {each.cost.reason for each in first.disruptions}, [e.pod for e in replicas]
    if not pods[1:] or reasons not in _SHARED_REASONS or first_exceeded_limit(state.queues, pods):
        return
    search = SearchState(max_effort=state.config.search_effort_in_place, exhaustive_at=math.inf)
    found = find_victims_for(state, replicas[0].key, preemptor_of(state, replicas), search, now)
    state.preemption_budget.effort_left -= search.effort
    if not found or found.entitlement != first.entitlement or search.effort > search.max_effort:
        return
    by_node: dict[str, list[Disruption]] = {hold.node: [] for hold in found.holds}
    for each in found.disruptions:
        victim, *others = each.allocations
        if others or victim.pod.gang or victim.node not in by_node:
            return
        by_node[victim.node].append(each)
    used = ({each.cost.reason for each in own} for own in by_node.values())
    if any(each - {PreemptionReason.LEAVING} != reasons for each in used):
        return
    for pending, hold in zip(replicas, found.holds, strict=True):
        yield pending, found._replace(holds=[hold], disruptions=(own := by_node[hold.node]))
        # A second pod on the node only waits for them.
        by_node[hold.node] = [Disruption(each.allocations, DisruptionCost()) for each in own]
