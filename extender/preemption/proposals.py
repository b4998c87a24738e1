"""Vets the victims that kube-scheduler proposes, and chooses one node among its proposals.

The `/preempt` verb calls it. kube-scheduler knows only priorities and requests, so each proposal is
put to the same `VictimPolicy` as Berth's own searches. A proposal is taken whole or not at all: one
that would need more victims, such as the rest of a gang, is turned down.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from extender.index.cluster import Trial
from extender.model.pod import Pod
from extender.placement.planner import Planner
from extender.preemption.policy import VictimPolicy
from extender.preemption.scenario import PreemptionReason, Scenario
from extender.queues.limits import first_exceeded_limit

_ENOUGH_CHOICES = 16


class Proposal(NamedTuple):
    """A way to make room on one node."""

    node: str
    victims: tuple[Pod, ...]
    """Bound pods, to be deleted."""
    revoked: tuple[str, ...] = ()
    """UIDs of pods whose holds are given up, which loses no work."""


def choose_proposal(
    planner: Planner, policy: VictimPolicy, options: Iterable[Proposal]
) -> Proposal | None:
    """Return the cheapest allowed option after which the pod passes every rule on that node.

    Among those of equal cost, the node that scores best wins.
    """
    [pod], queues = policy.pods, policy.context.fair_share.queues
    for _, equals in groupby(_by_cost(options), _cost):
        choices: list[tuple[list[int], Proposal]] = []
        for option in equals:
            with queues.index.trial() as trial:
                if (scenario := _scenario_without(policy, trial, option.victims)) is None:
                    continue
                for uid in option.revoked:
                    trial.remove(uid)
                ranking = planner.rank_node(planner.key_of(pod), option.node)
                if ranking.refusal(0) is not None:
                    continue
                cost = ranking.sort_key(0)
                trial.hold(pod, option.node)
                allowed = not (
                    first_exceeded_limit(queues, [pod]) or policy.rules.is_self_defeating(scenario)
                )
            if allowed:
                choices.append((cost, option))
            if len(choices) == _ENOUGH_CHOICES:
                break
        if choices:
            return min(choices, key=lambda choice: choice[0])[1]
    return None


def cheapest_proposal(policy: VictimPolicy, options: Iterable[Proposal]) -> Proposal | None:
    """Return the cheapest allowed option, without checking fit: the pod asks nothing of Berth."""
    for option in _by_cost(options):
        with policy.context.fair_share.queues.index.trial() as trial:
            if not option.revoked and _scenario_without(policy, trial, option.victims):
                return option
    return None


def _scenario_without(
    policy: VictimPolicy, trial: Trial, victims: Sequence[Pod]
) -> Scenario | None:
    """Remove the victims, or return None if one may not go or would take others with it."""
    queues, scenario = policy.context.fair_share.queues, policy.context.new_scenario(trial)
    policy.allowed_reasons = {PreemptionReason.RECLAIM, PreemptionReason.PREEMPT}
    named = {victim.uid for victim in victims}
    for victim in sorted(victims, key=lambda pod: -pod.shape.milli):
        allocation = queues.index.allocations.get(victim.uid)
        if allocation is None or allocation.leaving:
            trial.remove(victim.uid)
            continue
        queued = queues.usage.is_ours(victim) and (
            queues.queue_node_of(victim) or queues.is_suspended(victim)
        )
        if queued or policy.queue:
            disruption = policy.eviction_of(allocation, scenario)
        else:
            disruption = policy.eviction_outside_queues(allocation, scenario)
        if disruption is None or any(each.pod.uid not in named for each in disruption.allocations):
            return None
        scenario.add(disruption)
    return scenario


def _by_cost(options: Iterable[Proposal]) -> list[Proposal]:
    return sorted(options, key=lambda each: (_cost(each), each.node))


def _cost(option: Proposal) -> tuple[int, list[int], int, int]:
    """Return a sort key: the worst recovery, the highest priority, the pods, then their GPUs."""
    staying = [victim for victim in option.victims if not victim.terminating]
    recovery = max((victim.traits.if_evicted.recovery for victim in staying), default=0)
    highest = sorted(victim.priority for victim in staying)[-1:]
    return (recovery, highest, len(staying), sum(victim.shape.milli for victim in staying))
