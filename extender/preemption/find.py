"""The entry point of preemption: the searches that are made for a preemptor, mildest first.

The engine calls `find_victims` for a unit that does not fit, diagnosis to say what would happen.
Each stage allows one more reason than the stage before, and the first that succeeds is the answer:

1. Wait for pods that are leaving anyway, and move pods to other nodes (consolidation).
2. End stale gangs, which run below their minimum.
3. Reclaim from queues that have more than they are entitled to.
4. Preempt pods of lower priority.

`policy.py` decides whether a given pod may go for such a reason. Every search runs in a trial that
is undone, so the result is only a plan.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from extender.index.allocations import Allocation
from extender.index.node_table import MILLI_COLUMN
from extender.kernels.queue_usage import GPUS
from extender.placement.planner import Planner
from extender.preemption.candidates import (
    Candidates,
    effort_of_a_scan,
    find_candidates,
    has_candidates,
    milli_soon_free,
)
from extender.preemption.policy import PreemptionContext, VictimPolicy
from extender.preemption.prechecks import unreclaimable_reasons
from extender.preemption.preemptor import Preemptor
from extender.preemption.scenario import Disruption, PreemptionReason
from extender.preemption.search import VictimSearch
from extender.preemption.wait_for_completion import WaitForCompletionPolicy, finite_candidates
from extender.queues.fair_share import Entitlement

_MAX_HOLDS_IGNORED = 256


class PreemptionPlan(NamedTuple):
    """The victims, and the preemptor's holds once they are gone. A trial has shown it to work."""

    holds: list[Allocation]
    disruptions: list[Disruption]
    placeholders: dict[str, Allocation]
    """The holds for the replacements of moved pods, by the UID of the pod that is moved."""
    entitlement: Entitlement
    """The best that the preemptor's queue had before the search."""


@dataclass(slots=True)
class SearchState:
    """What is kept from one search for a preemptor to the next."""

    dead_ends: dict[frozenset[PreemptionReason], set[str]] = field(default_factory=dict)
    """By stage: nodes tried in vain by a search that ran out of effort. The next one skips them."""
    effort: int = 0
    max_effort: float = math.inf
    """For all stages together. Each has a bound of its own besides."""
    blocking_reasons: set[str] = field(default_factory=set)
    """What protected pods in the last search, in words for the user."""

    def take_effort(self) -> int:
        """Return the effort spent since the last call."""
        effort, self.effort = self.effort, 0
        return effort


def find_victims(
    planner: Planner, context: PreemptionContext, preemptor: Preemptor, search_state: SearchState
) -> PreemptionPlan | None:
    """Return the plan of the mildest stage that makes room, or None if none does."""
    if planner.fits_but_for_held_spreads(preemptor.members, preemptor.peers):
        return None
    policy = VictimPolicy(context, preemptor.pods)
    search_state.blocking_reasons = policy.blocking_reasons
    for reasons, newest in _stages(policy):
        policy.allowed_reasons = reasons
        search_state.effort += effort_of_a_scan(context.running_pods)
        # A stage can succeed only if it has candidates that the one before did not.
        if not has_candidates(policy, newest):
            continue
        if plan := _search(planner, policy, find_candidates, preemptor, search_state):
            return plan
    if policy.best_entitlement >= Entitlement.WITHIN_QUOTA and not policy.blocking_reasons:
        queues = context.fair_share.queues
        policy.blocking_reasons |= unreclaimable_reasons(context.running_pods, queues)
    return None


def find_blockers(
    planner: Planner, context: PreemptionContext, preemptor: Preemptor, search_state: SearchState
) -> PreemptionPlan | None:
    """Choose the nodes on which a starving job has the least to wait for.

    The plan's disruptions are the pods that must finish first. None of them is to be evicted.
    """
    policy = WaitForCompletionPolicy(context, preemptor.pods)
    policy.allowed_reasons = {PreemptionReason.AWAIT}
    if found := _search(planner, policy, finite_candidates, preemptor, search_state):
        return found
    # Under a stream of small jobs, every node may have a hold at any moment. Look past those.
    index = context.fair_share.queues.index
    finite_holds = filter(policy.will_start_and_end, index.holds.values())
    coming = list(islice(finite_holds, _MAX_HOLDS_IGNORED))
    if not coming:
        return None
    search_state.effort += 2 * len(coming)
    with index.trial() as trial:
        for hold in coming:
            trial.remove(hold.pod.uid)
        return _search(planner, policy, finite_candidates, preemptor, search_state)


def _stages(policy: VictimPolicy) -> Iterator[tuple[set[PreemptionReason], set[PreemptionReason]]]:
    """Yield the reasons that each stage allows, and those of them that are new."""
    queues = policy.context.fair_share.queues
    index = queues.index
    reasons = {PreemptionReason.MOVE} if policy.context.may_move else set()
    # Moves free no GPUs in total, so they can help only if enough are idle already.
    idle = index.table.free[:, MILLI_COLUMN].take(index.node_names.all_rows).sum()
    least = sum(queues.usage.min_charge(pod).get(GPUS, 0) for pod in policy.pods)
    if idle >= least:
        yield reasons, {PreemptionReason.LEAVING, *reasons}
    elif milli_soon_free(index, policy.context.running_pods) >= least:
        yield set(), {PreemptionReason.LEAVING}
    if policy.context.protections.stale:
        reasons = reasons | {PreemptionReason.STALE}
        yield reasons, {PreemptionReason.STALE}
    if policy.best_entitlement >= Entitlement.WITHIN_FAIR_SHARE:
        reasons = reasons | {PreemptionReason.RECLAIM}
        yield reasons, {PreemptionReason.RECLAIM}
    yield reasons | {PreemptionReason.PREEMPT}, {PreemptionReason.PREEMPT}


def _search(
    planner: Planner,
    policy: VictimPolicy,
    candidates: Callable[[VictimPolicy], Candidates],
    preemptor: Preemptor,
    search_state: SearchState,
) -> PreemptionPlan | None:
    """Run one stage in a trial of its own."""
    index, stage = policy.context.fair_share.queues.index, frozenset(policy.allowed_reasons)
    with index.trial() as trial:
        scenario = policy.context.new_scenario(trial)
        dead_ends = search_state.dead_ends.pop(stage, set())
        effort_left = search_state.max_effort - search_state.effort
        search = VictimSearch(planner, policy, candidates, scenario, dead_ends, effort_left)
        found = search.run(preemptor) and not policy.is_self_defeating(scenario)
        search_state.effort += search.effort
        if not found:
            if search.exhausted and search.dead_ends:
                search_state.dead_ends[stage] = dead_ends | search.dead_ends
            return None
        moved = ((each.allocations[0].pod, each.placeholder) for each in scenario.disruptions)
        placeholders = {
            pod.uid: index.holds[placeholder.uid] for pod, placeholder in moved if placeholder
        }
        holds = [index.holds[pod.uid] for pod in preemptor.pods]
        return PreemptionPlan(holds, scenario.disruptions, placeholders, policy.best_entitlement)
