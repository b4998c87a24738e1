"""The entry point of preemption: the searches that are made for a preemptor, mildest first.

The engine calls `find_victims` for a unit that does not fit, diagnosis to say what would happen.
Each stage allows one more reason than the stage before, and the first that succeeds is the answer:

1. Wait for pods that are leaving anyway, and move pods to other nodes (consolidation).
2. End stale gangs, which run below their minimum.
3. End jobs whose GPUs have been idle for longer than their queue allows.
4. End jobs that have overrun their stated time.
5. Reclaim from queues that have more than they are entitled to.
6. Preempt pods of lower priority. An overrun within its queue's fair share is ended only now, if
   the preemptor could reclaim, since the replacement would reclaim in its turn.

Those searches are greedy. If they all fail for a job that may reclaim, `exhaustive.py` goes on.

`policy.py` decides whether a given pod may go for such a reason. Every search runs in a trial that
is undone, so the result is only a plan.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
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
from extender.preemption.exhaustive import ExhaustiveSearch
from extender.preemption.policy import PreemptionContext, VictimPolicy
from extender.preemption.preemptor import PLACEHOLDER_PREFIX, Preemptor
from extender.preemption.reach import Reach
from extender.preemption.scenario import (
    Disruption,
    GangImpact,
    PreemptionReason,
    Scenario,
    total_cost,
)
from extender.preemption.search import VictimSearch
from extender.preemption.verdict import verdict_for
from extender.preemption.wait_for_completion import WaitForCompletionPolicy, finite_candidates
from extender.queues.fair_share import Entitlement

_MAX_HOLDS_IGNORED = 256
_MAX_DOUBLINGS = 2
_MAX_PAUSE_SECONDS = 64
_EFFORT_PER_PAUSE_SECOND = 400
"""So that one job's failed searches take a tenth of what all searches may spend."""


class PreemptionPlan(NamedTuple):
    """The victims, and the preemptor's holds once they are gone. A trial has shown it to work."""

    holds: list[Allocation]
    disruptions: list[Disruption]
    placeholders: dict[str, Allocation]
    """The holds for the replacements of moved pods, by the UID of the pod that is moved."""
    entitlement: Entitlement
    """The best that the preemptor's queue had before the search."""

    @property
    def victims(self) -> list[Allocation]:
        """What must be gone first, including the pods that are leaving anyway."""
        return [each for disruption in self.disruptions for each in disruption.allocations]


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
    runtimes_end_at: float = 0
    """If it met with minimum runtimes: the Unix time at which they will all have passed."""
    verdict: str = ""
    """For a job within its quota: why the last search could not make room, in words."""
    exhaustive_at: float = 0
    """The earliest Unix time of the next exhaustive search."""
    cut_short: int = 0
    """How many exhaustive searches in a row ran out of effort. Each is given more than the last."""

    def update(self, other: "SearchState") -> None:
        """Take over what a search has learnt that was made with a copy of this."""
        for name in {each.name for each in fields(self)} - {"max_effort"}:
            setattr(self, name, getattr(other, name))

    def take_effort(self) -> int:
        """Return the effort spent since the last call."""
        effort, self.effort = self.effort, 0
        return effort


def find_victims(
    planner: Planner, context: PreemptionContext, preemptor: Preemptor, search_state: SearchState
) -> PreemptionPlan | None:
    """Return the plan of the mildest stage that makes room, or None if none does."""
    if planner.rejection(preemptor.pods):
        return None
    if planner.fits_but_for_held_spreads(preemptor.members, preemptor.peers):
        return None
    policy = VictimPolicy(context, preemptor.pods)
    search_state.blocking_reasons = policy.blocking_reasons
    search_state.verdict = ""
    plan = _find_victims(planner, policy, preemptor, search_state)
    search_state.runtimes_end_at = policy.runtimes_end_at
    return plan


def _find_victims(
    planner: Planner, policy: VictimPolicy, preemptor: Preemptor, search_state: SearchState
) -> PreemptionPlan | None:
    for reasons, newest in _stages(policy):
        policy.allowed_reasons = reasons
        search_state.effort += effort_of_a_scan(policy.context.running_pods)
        # A stage can succeed only if it has candidates that the one before did not.
        # An idle pod that the earlier stage could not take may yet go for a graver reason.
        if not has_candidates(policy, newest | (reasons & {PreemptionReason.IDLE})):
            continue
        if plan := _search(planner, policy, find_candidates, preemptor, search_state):
            return _with_spare_members(planner, policy, preemptor, plan, search_state)
    if policy.rules.best_entitlement < Entitlement.WITHIN_FAIR_SHARE:
        return None
    if plan := _search_exhaustively(planner, policy, preemptor, search_state):
        return plan
    if policy.rules.best_entitlement >= Entitlement.WITHIN_QUOTA:
        reach = Reach(planner, policy, find_candidates(policy))
        is_cut_short = search_state.cut_short > 0
        search_state.effort += 2 * effort_of_a_scan(policy.context.running_pods)
        search_state.verdict = verdict_for(policy, reach, preemptor, is_cut_short=is_cut_short)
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
    if policy.context.protections.idle and least:
        reasons = reasons | {PreemptionReason.IDLE}
        yield reasons, {PreemptionReason.IDLE}
    # A job that has itself overrun ends no overrun, or two such jobs would never finish.
    has_overrun = any(pod.has_lost_place for pod in policy.pods)
    if not has_overrun and policy.context.running_pods.overruns(policy.context.unix_time).any():
        reasons = reasons | {PreemptionReason.OVERRUN}
        yield reasons, {PreemptionReason.OVERRUN}
    if policy.rules.best_entitlement >= Entitlement.WITHIN_FAIR_SHARE:
        reasons = reasons | {PreemptionReason.RECLAIM}
        yield reasons, {PreemptionReason.RECLAIM}
    newest = {PreemptionReason.PREEMPT}
    if {PreemptionReason.OVERRUN, PreemptionReason.RECLAIM} <= reasons:
        newest.add(PreemptionReason.OVERRUN)
    yield reasons | {PreemptionReason.PREEMPT}, newest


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
        plan = _run(search, policy, scenario, preemptor, search_state)
        if plan is None and search.exhausted and search.dead_ends:
            search_state.dead_ends[stage] = dead_ends | search.dead_ends
        return plan


def _search_exhaustively(
    planner: Planner, policy: VictimPolicy, preemptor: Preemptor, search_state: SearchState
) -> PreemptionPlan | None:
    """Try every way, under all of the reasons. After a failure in earnest, pause for a while."""
    context, effort_left = policy.context, search_state.max_effort - search_state.effort
    if context.unix_time < search_state.exhaustive_at:
        return None
    policy.rules.takes_any_order = policy.rules.best_entitlement >= Entitlement.WITHIN_QUOTA
    scale = 2 << min(search_state.cut_short, _MAX_DOUBLINGS)
    with context.fair_share.queues.index.trial() as trial:
        scenario = context.new_scenario(trial)
        search = ExhaustiveSearch(
            planner, policy, find_candidates, scenario, max_effort=effort_left, scale=scale
        )
        plan = _run(search, policy, scenario, preemptor, search_state)
    if plan is None and search.exhausted:
        search_state.cut_short += 1
        pause = min(1 << min(search_state.cut_short, 8), _MAX_PAUSE_SECONDS)
    else:
        search_state.cut_short, pause = 0, 0 if plan else search.effort // _EFFORT_PER_PAUSE_SECOND
    search_state.exhaustive_at = context.unix_time + pause
    return plan


def _with_spare_members(
    planner: Planner,
    policy: VictimPolicy,
    preemptor: Preemptor,
    plan: PreemptionPlan,
    search_state: SearchState,
) -> PreemptionPlan:
    """Return a plan that takes spare members in place of the gangs that this one reclaims, or this.

    Victims go by priority first. But priorities say nothing between queues, whereas within one, a
    spare member of higher priority would only preempt the gang in its turn. Likewise, one that is
    within its Queue's fair share would only reclaim the gang.
    """
    ended = [each for each in plan.disruptions if each.ends_gang and each.victim_queue]
    if not (ended and find_candidates(policy).has_spare_members):
        return plan
    policy.may_end_gangs = False
    if (other := _search(planner, policy, find_candidates, preemptor, search_state)) is None:
        return plan
    worst = total_cost(plan.disruptions)
    for each in other.disruptions:
        cost, is_spare = each.cost, each.cost.gang_impact is not GangImpact.WHOLE
        rivals = [one for one in ended if one.victim_queue is each.victim_queue or not is_spare]
        if cost[:3] > worst[:3] or any(cost.priority > one.cost.priority for one in rivals):
            return plan
    return other


def _run(
    search: VictimSearch,
    policy: VictimPolicy,
    scenario: Scenario,
    preemptor: Preemptor,
    search_state: SearchState,
) -> PreemptionPlan | None:
    found = search.run(preemptor) and not policy.rules.is_self_defeating(scenario)
    search_state.effort += search.effort
    if not found:
        return None
    holds = policy.context.fair_share.queues.index.holds
    placeholders = {
        pod.uid.removeprefix(PLACEHOLDER_PREFIX): holds[pod.uid] for pod in scenario.placeholders
    }
    own = [holds[pod.uid] for pod in preemptor.pods]
    return PreemptionPlan(own, scenario.disruptions, placeholders, policy.rules.best_entitlement)
