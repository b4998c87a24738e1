"""What a waiter may use, and what a search on its behalf is told."""

import math
from collections.abc import Callable, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial

from extender.engine.gangs import Gang, QueuedPod
from extender.engine.plans import Plan
from extender.engine.roster import PodStore
from extender.engine.state import SchedulerState
from extender.eviction.jobs import Preemptor
from extender.eviction.law import PreemptionContext, VictimGroup
from extender.eviction.losses import GangImpact
from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.queues.limits import first_exceeded_limit
from extender.queues.titles import QuotaRequest, precedes, quota_request_of

OUTRANKED = "the hold went to a pod that outranks it"


def with_usable_reservations(
    state: SchedulerState, key: str, pods: Sequence[Pod], now: float
) -> AbstractContextManager[None]:
    """Lift the waiter's own reservation, and those that it may use.

    A pod that has room elsewhere leaves them alone, unless it will have ended in time.
    """
    if not state.reservations.by_key:
        return nullcontext()
    state.fair_share.refresh()
    others = state.reservations.usable_by(pods, state.unix_time(now))
    if others and len(pods) == 1 and not pods[0].traits.deadline_seconds:
        fits = state.rank_nodes(pods[0], state.index.node_names.all_rows).fitting_rows().size
        others = [] if fits and not first_exceeded_limit(state.queues, pods) else others
    return state.reservations.without([key, *others])


def outranks(state: SchedulerState, quota_request: QuotaRequest, plan: Plan) -> bool:
    holds = [state.index.holds[uid] for uid in sorted(plan.members)]
    theirs = quota_request_of(state.fair_share, [hold.pod for hold in holds], holds[0].node)
    rivals = state.queues.queue_node_of(quota_request.first) is not state.queues.queue_node_of(
        theirs.first
    )
    if plan.protected and rivals:
        return False
    return precedes(state.fair_share, quota_request, theirs, starving=False)


def is_gang_being_evicted(state: SchedulerState, pod: Pod) -> bool:
    """The pod's gang is being evicted, and the watch has yet to show it."""
    doomed = state.evictions.protections.pending_evictions.keys()
    return bool(doomed) and any(
        not (doomed.isdisjoint(group.running.keys()) or group.meets_minimum_without(doomed))
        for group in state.store.groups_of(pod)
    )


def preemptor_of(state: SchedulerState, waiting: Sequence[QueuedPod]) -> Preemptor:
    members = [(each.pod, each.placement_key) for each in waiting]
    return Preemptor(members, state.peers_of([each.pod for each in waiting]))


def preemption_context(state: SchedulerState, now: float) -> PreemptionContext:
    state.fair_share.refresh()
    parties = partial(_victim_group, state.store, state.index, cache(_last_core_member))
    protections, may_move = state.evictions.protections, state.config.consolidation
    return PreemptionContext(
        state.fair_share, state.running_pods, protections, parties, state.unix_time(now), may_move
    )


def _victim_group(
    store: PodStore,
    index: Index,
    last_founder: Callable[[Gang], tuple[float, ...]],
    pod: Pod,
    lost: Set[str],
) -> VictimGroup | None:
    """A spare member goes alone, a spare subgroup whole, and else the whole gang."""
    groups = store.groups_of(pod) if pod.gang else []
    if not groups:
        return VictimGroup([pod], since=pod.since)
    gang = groups[0]
    if gang.awaits:
        return None
    going, fallen = {pod.uid: pod}, None
    for group in reversed(groups):
        if not group.meets_minimum_without(going.keys() | (gang.running.keys() & lost)):
            going |= {uid: each for uid, each in group.running.items() if uid not in lost}
            fallen = group
    if fallen is None:
        return VictimGroup(
            [pod],
            gang_impact=GangImpact.CORE
            if _start_order(pod) <= last_founder(groups[-1])
            else GangImpact.ELASTIC,
        )
    # None runs if an explanation has taken the members that hold room to have started.
    if not (fallen.running and fallen.pending.keys().isdisjoint(index.holds.keys())):
        return None
    # It has run since it last reached its minimum.
    starts = sorted(each.since for each in fallen.running.values())
    since = starts[min(max(fallen.min_available.pods, 1), len(starts)) - 1]
    part = GangImpact.WHOLE if fallen is gang or not any(gang.min_available) else GangImpact.ELASTIC
    return VictimGroup(list(going.values()), True, part, since)


def _last_core_member(group: Gang) -> tuple[float, ...]:
    """Return the turn of the last member that the group would start with."""
    founders = sorted(map(_start_order, group.running.values()))[: group.min_available.pods]
    return founders[-1] if founders else (-math.inf,)


def _start_order(pod: Pod) -> tuple[int, int]:
    return pod.gang.start_order if pod.gang else (0, 0)
