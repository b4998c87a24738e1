"""Choose among the victims that kube-scheduler proposes."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from extender.eviction.law import Law
from extender.eviction.losses import Ground, Toll
from extender.index.cluster import Trial
from extender.model.pod import Pod
from extender.placement.planner import Planner
from extender.queues.limits import excess_of

_ENOUGH_CHOICES = 16


class Clearance(NamedTuple):
    """A way to make room on one node."""

    node: str
    victims: tuple[Pod, ...]
    """Bound pods, to be deleted."""
    revoked: tuple[str, ...] = ()
    """UIDs of pods whose holds are given up, which loses no work."""


def choose_clearance(planner: Planner, law: Law, options: Iterable[Clearance]) -> Clearance | None:
    """Return the least harmful option after which the pod passes every rule on that node.

    Among equally harmful ones, the node that scores best wins.
    """
    [pod], queues = law.pods, law.court.fairness.queues
    for _, equals in groupby(_by_harm(options), _harm):
        choices: list[tuple[list[int], Clearance]] = []
        for option in equals:
            with queues.index.trial() as trial:
                if (toll := _take_out(law, trial, option.victims)) is None:
                    continue
                for uid in option.revoked:
                    trial.lift(uid)
                ranking = planner.rank_node(pod.demand, option.node)
                if ranking.refusal(0) is not None:
                    continue
                cost = ranking.cost(0)
                trial.hold(pod, option.node)
                allowed = not (excess_of(queues, [pod]) or law.is_self_defeating(toll))
            if allowed:
                choices.append((cost, option))
            if len(choices) == _ENOUGH_CHOICES:
                break
        if choices:
            return min(choices, key=lambda choice: choice[0])[1]
    return None


def least_harmful(law: Law, options: Iterable[Clearance]) -> Clearance | None:
    """Choose for a pod that asks nothing of Berth, so that whether it fits is not judged."""
    for option in _by_harm(options):
        with law.court.fairness.queues.index.trial() as trial:
            if not option.revoked and _take_out(law, trial, option.victims):
                return option
    return None


def _take_out(law: Law, trial: Trial, victims: Sequence[Pod]) -> Toll | None:
    """Lift these if they may go. Outside queues, kube-scheduler judges priority."""
    queues, toll = law.court.fairness.queues, law.court.toll(trial)
    law.grounds, named = {Ground.RECLAIM, Ground.PREEMPT}, {victim.uid for victim in victims}
    for victim in sorted(victims, key=lambda pod: -pod.demand.milli):
        claim = queues.index.claims.get(victim.uid)
        if claim is None or claim.leaving:
            trial.lift(victim.uid)
            continue
        queued = queues.books.is_ours(victim) and (
            queues.account_of(victim) or queues.is_suspended(victim)
        )
        loss = law.eviction_of(claim, toll) if queued or law.account else law.bare_loss(claim, toll)
        if loss is None or any(each.pod.uid not in named for each in loss.claims):
            return None
        toll.take(loss)
    return toll


def _by_harm(options: Iterable[Clearance]) -> list[Clearance]:
    return sorted(options, key=lambda each: (_harm(each), each.node))


def _harm(option: Clearance) -> tuple[int, list[int], int, int]:
    """Lower is better: the worst recovery, the highest priority, the pods, then their GPUs."""
    staying = [victim for victim in option.victims if not victim.terminating]
    recovery = max((victim.tenure.if_evicted.recovery for victim in staying), default=0)
    highest = sorted(victim.priority for victim in staying)[-1:]
    return (recovery, highest, len(staying), sum(victim.demand.milli for victim in staying))
