"""Check a plan that was made on a copy of the state, and mend it where the cluster has moved on.

In a large cluster some pod ends or starts during any long search. So the part of the plan on nodes
that have not changed is kept, and only the other members are searched for again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from extender.engine.evict.context import assume_plan, victims_of
from extender.index.allocations import Allocation
from extender.placement.node_set import updated_node_set
from extender.preemption.find import PreemptionPlan, SearchState
from extender.preemption.outline import PlanOutline
from extender.preemption.preemptor import Preemptor
from extender.preemption.reclaim import ReclaimRules
from extender.queues.limits import first_exceeded_limit
from extender.state.state import SchedulerState


class Find(Protocol):
    """A search, which leaves the state as it was."""

    def __call__(self, preemptor: Preemptor, search: SearchState) -> PreemptionPlan | None: ...


def brought_up_to_date(
    state: SchedulerState,
    key: str,
    outline: PlanOutline,
    misplaced: frozenset[str],
    preemptor: Preemptor,
    find: Callable[[Preemptor], PreemptionPlan | None],
) -> PreemptionPlan | None:
    """Return a plan for the unit with this key, or None if the search must be made again."""
    state.fair_share.refresh()
    if ReclaimRules(state.fair_share, preemptor.pods).best_entitlement < outline.entitlement:
        return None
    outdated = outline.outdated_nodes(state.index)
    # A move, and a pod that is in the way from afar, cannot be put down to one member.
    if outdated and (outline.placeholders or _has_victims_elsewhere(outline, outdated)):
        return None
    plan = outline.without(outdated).as_plan(state.index, preemptor.pods)
    if len(plan.holds) < len(preemptor.pods):
        with _assuming_charges(state, _victim_allocations(plan), plan.holds):
            more = find(_rest_of(state, preemptor, plan))
        kept = {pod.uid for pod in victims_of(plan)}
        if more is None or more.placeholders or any(pod.uid in kept for pod in victims_of(more)):
            return None
        plan.holds.extend(more.holds)
        plan.disruptions.extend(more.disruptions)
    if misplaced_holds(state, preemptor, plan) - misplaced or _exceeds_a_limit(state, key, plan):
        return None
    return plan


def misplaced_holds(
    state: SchedulerState, preemptor: Preemptor, plan: PreemptionPlan
) -> frozenset[str]:
    """Return the members that a cluster rule would refuse, once the victims have left."""
    if not any(key.has_cluster_rules for key in preemptor.keys):
        return frozenset()
    with state.index.trial() as trial:
        with trial.batch():
            assume_plan(trial, plan)
        return frozenset(hold.pod.uid for hold in state.planner.misplaced(preemptor.members))


def _has_victims_elsewhere(outline: PlanOutline, outdated: set[str]) -> bool:
    """Say whether a disruption that has changed is on none of the nodes that the plan holds."""
    spans = (each.nodes.values() for each in outline.disruptions)
    return any(outline.present.keys().isdisjoint(n) for n in spans if not outdated.isdisjoint(n))


def _rest_of(state: SchedulerState, preemptor: Preemptor, kept: PreemptionPlan) -> Preemptor:
    """Return the members that have no hold, as a job that keeps off the others' nodes."""
    held, node_infos = {hold.pod.uid for hold in kept.holds}, state.index.node_infos
    rows = np.array([node_infos[hold.node].row for hold in kept.holds], np.int32)
    keys = {
        key: key._replace(withheld=updated_node_set(key.withheld, add=rows, remove=rows[:0]))
        for key in preemptor.keys
    }
    members = [(pod, keys[key]) for pod, key in preemptor.members if pod.uid not in held]
    placed = [*preemptor.peers.placed, *((hold.pod, hold.node) for hold in kept.holds)]
    return Preemptor(members, preemptor.peers._replace(placed=placed))


def _exceeds_a_limit(state: SchedulerState, key: str, plan: PreemptionPlan) -> bool:
    pods = [hold.pod for hold in plan.holds]
    if first_exceeded_limit(state.queues, pods) is None:
        return False
    own = reservation.placeholders if (reservation := state.reservations.by_key.get(key)) else []
    with _assuming_charges(state, _victim_allocations(plan) + own, []):
        return first_exceeded_limit(state.queues, pods) is not None


def _victim_allocations(plan: PreemptionPlan) -> list[Allocation]:
    return [each for disruption in plan.disruptions for each in disruption.allocations]


@contextmanager
def _assuming_charges(
    state: SchedulerState, gone: Sequence[Allocation], held: Sequence[Allocation]
) -> Iterator[None]:
    """Count these changes in the Queues' usage, the gangs and the disruption budgets.

    The nodes stay as they are, which is many times cheaper than a trial.
    """
    usage, nodes = state.queues.usage, state.index.nodes
    pending = state.protections.pending_evictions
    supposed = {each.pod.uid: each.pod for each in gone if each.pod.node and not each.leaving}

    def count(sign: int) -> None:
        for allocations, change in ((gone, -sign), (held, sign)):
            for each in allocations:
                usage.count_held(each, nodes.get(each.node), change)

    pending.update(supposed)
    count(+1)
    try:
        yield
    finally:
        count(-1)
        for uid in supposed:
            del pending[uid]
