"""What `extender.preemption` is told for a search: the preemptor, and which pods go together."""

import math
from collections.abc import Callable, Sequence, Set
from functools import cache, partial

from extender.engine.allocate.members import start_order
from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.evict.vouching import on_vouched_nodes
from extender.index.cluster import Trial
from extender.model.pod import Pod
from extender.preemption.cost import VictimGroup
from extender.preemption.find import PreemptionPlan, SearchState, find_victims
from extender.preemption.policy import PreemptionContext
from extender.preemption.preemptor import Preemptor
from extender.preemption.scenario import GangImpact
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState


def preemptor_of(state: SchedulerState, waiting: Sequence[PendingPod]) -> Preemptor:
    members = on_vouched_nodes(state, state.members_of(waiting))
    return Preemptor(members, state.peers_of([each.pod for each in waiting]))


def preemption_context(state: SchedulerState, now: float) -> PreemptionContext:
    state.fair_share.refresh()
    group_of = partial(_victim_group, state, cache(_last_core_member))
    unix_time, may_move = state.unix_time(now), state.config.consolidation
    return PreemptionContext(
        state.fair_share,
        state.running_pods,
        state.protections,
        group_of,
        state.peers_of,
        unix_time,
        may_move,
    )


def find_victims_for(
    state: SchedulerState, key: str, preemptor: Preemptor, search: SearchState, now: float
) -> PreemptionPlan | None:
    """Search for the unit with this key, which may use its own reservation and lesser ones."""
    with with_usable_reservations(state, key, preemptor.pods, now):
        return find_victims(state.planner, preemption_context(state, now), preemptor, search)


def assume_plan(trial: Trial, plan: PreemptionPlan) -> None:
    """Go on in a trial as if the victims had left, and the preemptor had its holds."""
    for victim in plan.victims:
        trial.remove(victim.pod.uid)
    for hold in (*plan.holds, *plan.placeholders.values()):
        trial.put(hold)


def _victim_group(
    state: SchedulerState, last_core: Callable[[Gang], tuple[float, ...]], pod: Pod, lost: Set[str]
) -> VictimGroup | None:
    """Return who goes with a pod, or None if its gang cannot be touched now.

    A spare member goes alone, a spare subgroup goes whole, and otherwise the whole gang goes.
    """
    if not (pod.gang and (groups := state.store.groups_of(pod))):
        return VictimGroup([pod], since=pod.since)
    gang = groups[0]
    if gang.blocked_by:
        return None
    going, ended = {pod.uid: pod}, None
    for group in reversed(groups):
        if not group.meets_minimum_without(going.keys() | (gang.running.keys() & lost)):
            going |= {uid: each for uid, each in group.running.items() if uid not in lost}
            ended = group
    if ended is None:
        is_core = start_order(pod) <= last_core(groups[-1])
        return VictimGroup([pod], gang_impact=GangImpact.CORE if is_core else GangImpact.ELASTIC)
    # None runs if an explanation has taken the members that hold room to have started.
    if not (ended.running and ended.pending.keys().isdisjoint(state.index.holds.keys())):
        return None
    # It has run since it last reached its minimum.
    starts = sorted(each.since for each in ended.running.values())
    since = starts[min(max(ended.min_available.pods, 1), len(starts)) - 1]
    impact = GangImpact.WHOLE if ended is gang or not gang.has_minimum else GangImpact.ELASTIC
    return VictimGroup(list(going.values()), True, impact, since)


def _last_core_member(group: Gang) -> tuple[float, ...]:
    """Return the start order of the last member that the group needs for its minimum."""
    core = sorted(map(start_order, group.running.values()))[: group.min_available.pods]
    return core[-1] if core else (-math.inf,)
