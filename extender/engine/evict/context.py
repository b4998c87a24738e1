import math
from collections.abc import Callable, Sequence, Set
from functools import cache, partial

from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.preemption.policy import PreemptionContext, VictimGroup
from extender.preemption.preemptor import Preemptor
from extender.preemption.scenario import GangImpact
from extender.state.gangs import Gang
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState
from extender.state.store import PodStore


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
