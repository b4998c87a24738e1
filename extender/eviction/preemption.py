"""Choose among the victims that kube-scheduler proposes."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.placement.planner import Planner

_ENOUGH_CHOICES = 16


class Clearance(NamedTuple):
    """A way to make room on one node."""

    node: str
    victims: tuple[Pod, ...]
    """Bound pods, to be deleted."""
    revoked: tuple[str, ...] = ()
    """UIDs of pods whose holds are given up, which loses no work."""


def choose_clearance(
    index: Index, planner: Planner, pod: Pod, options: Iterable[Clearance]
) -> Clearance | None:
    """Return the least harmful option after which the pod passes every rule on that node.

    Among equally harmful ones, the node that scores best wins.
    """
    for _, equals in groupby(sorted(options, key=lambda each: (_harm(each), each.node)), _harm):
        choices: list[tuple[list[int], Clearance]] = []
        for option in equals:
            with index.trial() as trial:
                for uid in (*(victim.uid for victim in option.victims), *option.revoked):
                    trial.lift(uid)
                ranking = planner.rank_node(pod.demand, option.node)
            if ranking.refusal(0) is None:
                choices.append((ranking.cost(0), option))
            if len(choices) == _ENOUGH_CHOICES:
                break
        if choices:
            return min(choices, key=lambda choice: choice[0])[1]
    return None


def _harm(option: Clearance) -> tuple[list[int], int, int]:
    """Lower is better: the highest priority lost, then the pods, then their GPUs."""
    staying = [victim for victim in option.victims if not victim.terminating]
    highest = sorted(victim.priority for victim in staying)[-1:]
    return (highest, len(staying), sum(victim.demand.gpus for victim in staying))
