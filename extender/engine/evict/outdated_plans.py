"""Check a plan that was made on a copy of the state, and mend it where the cluster has moved on.

In a large cluster some pod ends or starts during any long search. So the plan is kept on the nodes
that have not changed and whose victims may still go. Only the other members are searched for again.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np

from extender.engine.evict.context import assume_plan, preemption_context
from extender.index.allocations import Allocation
from extender.placement.node_set import updated_node_set
from extender.preemption.find import PreemptionPlan, SearchState
from extender.preemption.outline import PlanOutline
from extender.preemption.policy import VictimPolicy
from extender.preemption.preemptor import Preemptor
from extender.preemption.scenario import Disruption, PreemptionReason, Scenario
from extender.queues.fair_share import Entitlement
from extender.queues.limits import first_exceeded_limit
from extender.state.large_searches import SearchAnswer
from extender.state.state import SchedulerState

_KEYS_COUNTED = 8

_Count = Callable[[Iterable[Allocation], int], None]


def answer_of(
    state: SchedulerState, preemptor: Preemptor, plan: PreemptionPlan | None, search: SearchState
) -> SearchAnswer:
    """Return a plan with all that `brought_up_to_date` compares. This runs on the copy."""
    if plan is None:
        return SearchAnswer(None, search)
    outline = PlanOutline.of(plan, state.index)
    misplaced = _misplaced_holds(state, preemptor, plan)
    return SearchAnswer(outline, search, misplaced, _room_elsewhere(state, preemptor, outline))


def brought_up_to_date(
    state: SchedulerState,
    key: str,
    answer: SearchAnswer,
    preemptor: Preemptor,
    find: Callable[[Preemptor], PreemptionPlan | None],
    now: float,
) -> PreemptionPlan | None:
    """Return a plan for the unit with this key, or None if the search must be made again."""
    policy = VictimPolicy(preemption_context(state, now), preemptor.pods)
    if (outline := answer.outline) is None or policy.rules.best_entitlement < outline.entitlement:
        return None
    more_room = _room_elsewhere(state, preemptor, outline) - answer.room_elsewhere
    outdated = outline.with_linked(
        outline.changed_nodes(state.index) | outline.costliest(more_room)
    )
    plan = outline.without(outdated).as_plan(state.index, preemptor.pods)
    if refused := _nodes_of_refused(state, policy, plan):
        outdated = outline.with_linked(outdated | refused)
        plan = outline.without(outdated).as_plan(state.index, preemptor.pods)
    # A move, and a pod that is in the way from afar, cannot be put down to one member.
    if outdated and (outline.placeholders or outline.has_victims_elsewhere(outdated)):
        return None
    if len(plan.holds) < len(preemptor.pods) and not _complete(state, preemptor, plan, find):
        return None
    is_misplaced = _misplaced_holds(state, preemptor, plan) - answer.misplaced
    return None if is_misplaced or _exceeds_a_limit(state, key, plan) else plan


def _room_elsewhere(state: SchedulerState, preemptor: Preemptor, outline: PlanOutline) -> int:
    """Count the members that would fit, as things are, on nodes that the plan does not hold."""
    held, planner = state.index.node_names.offer(list(outline.present)).rows, state.planner
    return max(
        planner.room(key, np.setdiff1d(planner.eligible_rows(key), held)).total
        for key in islice(preemptor.keys, _KEYS_COUNTED)
    )


def _nodes_of_refused(
    state: SchedulerState, policy: VictimPolicy, plan: PreemptionPlan
) -> set[str]:
    """Ask the policy about the victims again, and return the nodes of those that must stay."""
    policy.allowed_reasons = {each.cost.reason for each in plan.disruptions}
    policy.rules.takes_any_order = policy.rules.best_entitlement >= Entitlement.WITHIN_QUOTA
    refused = set[str]()
    with state.index.trial() as trial, _counting(state) as count:
        scenario = policy.context.new_scenario(trial)
        for old in plan.disruptions:
            if new := _asked_again(policy, scenario, old):
                scenario.note(new)
                count(() if new.placeholders else new.allocations, -1)
            else:
                refused.update(each.node for each in old.allocations)
    return refused


def _asked_again(policy: VictimPolicy, scenario: Scenario, old: Disruption) -> Disruption | None:
    """Return the disruption as it is now, if the same pods may go for the same reason."""
    is_move = old.cost.reason is PreemptionReason.MOVE
    new = (policy.move_of if is_move else policy.eviction_of)(old.allocations[0], scenario)
    if new is None or new.cost.reason is not old.cost.reason:
        return None
    uids, before = ({each.pod.uid for each in one.allocations} for one in (new, old))
    return new if uids == before else None


def _complete(
    state: SchedulerState,
    preemptor: Preemptor,
    plan: PreemptionPlan,
    find: Callable[[Preemptor], PreemptionPlan | None],
) -> bool:
    """Add to a plan the members that it lacks, and say whether there was room for them."""
    victims, pending = plan.victims, state.protections.pending_evictions
    supposed = {each.pod.uid: each.pod for each in victims if each.pod.uid not in pending}
    with _counting(state) as count, state.protections.supposing() as evicted:
        count(victims, -1)
        count(plan.holds, +1)
        evicted.update(supposed)
        more = find(_rest_of(state, preemptor, plan))
    if more is None or more.placeholders or any(each.pod.uid in supposed for each in more.victims):
        return False
    plan.holds.extend(more.holds)
    plan.disruptions.extend(more.disruptions)
    return True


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


def _misplaced_holds(
    state: SchedulerState, preemptor: Preemptor, plan: PreemptionPlan
) -> frozenset[str]:
    """Return the members that a cluster rule would refuse, once the victims have left."""
    if not any(key.has_cluster_rules for key in preemptor.keys):
        return frozenset()
    with state.index.trial() as trial:
        with trial.batch():
            assume_plan(trial, plan)
        return frozenset(hold.pod.uid for hold in state.planner.misplaced(preemptor.members))


def _exceeds_a_limit(state: SchedulerState, key: str, plan: PreemptionPlan) -> bool:
    pods = [hold.pod for hold in plan.holds]
    if first_exceeded_limit(state.queues, pods) is None:
        return False
    own = reservation.placeholders if (reservation := state.reservations.by_key.get(key)) else []
    with _counting(state) as count:
        count(plan.victims + own, -1)
        return first_exceeded_limit(state.queues, pods) is not None


@contextmanager
def _counting(state: SchedulerState) -> Iterator[_Count]:
    """Yield a function that adds allocations to their Queues' usage, or takes them off, for now.

    The nodes stay as they are, which is many times cheaper than a trial.
    """
    usage, nodes, counted = state.queues.usage, state.index.nodes, list[tuple[Allocation, int]]()

    def count(allocations: Iterable[Allocation], sign: int) -> None:
        for each in allocations:
            usage.count_held(each, nodes.get(each.node), sign)
            counted.append((each, sign))

    try:
        yield count
    finally:
        for each, sign in counted:
            usage.count_held(each, nodes.get(each.node), -sign)
