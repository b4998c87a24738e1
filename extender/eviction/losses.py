"""The pods that a search has taken out of its trial, and what that would cost."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from extender.index.claims import Claim
from extender.index.cluster import Trial
from extender.model.pod import Pod
from extender.model.tenure import Recovery
from extender.queues.tree import Account


class Ground(IntEnum):
    """Why a pod would go, mildest first."""

    LEAVING = 0
    STALE = 1
    """Its gang runs below its minimum, and was kept only because it would not come back."""
    RECLAIM = 2
    MOVE = 3
    PREEMPT = 4
    AWAIT = 5
    """It is left to finish."""


class Part(IntEnum):
    """What a job loses."""

    EXTRA = 0
    FOUNDER = 1
    """It could do without one member, but this one is among those that it starts with."""
    WHOLE = 2


class Harm(NamedTuple):
    """Lower is better."""

    ground: Ground = Ground.LEAVING
    standing: int = 0
    recovery: Recovery = Recovery.REPLACED
    priority: int = -(1 << 62)
    part: Part = Part.EXTRA
    work: float = 0
    """GPU-seconds run so far."""
    pods: int = 0
    seniority: int = 0
    """Minus a member's index."""


@dataclass(eq=False, slots=True)
class Loss:
    """Pods that go together or not at all."""

    claims: Sequence[Claim]
    harm: Harm
    gang: str = ""
    ends_group: bool = False
    """A gang or a subgroup goes whole, with those of its members that were lost before."""
    budgets: Sequence[str] = ()
    """A disruption budget's UID for each pod that has one."""
    stand_in: Pod | None = None
    debtor: Account | None = None
    """For a reclaim: the queue that was compared with the waiter's."""
    milli: int = 0
    """Its GPUs, in thousandths."""


def total_harm(losses: Iterable[Loss]) -> Harm:
    *grades, work, pods, seniority = zip(Harm(), *(loss.harm for loss in losses), strict=True)
    return Harm._make((*map(max, grades), sum(work), sum(pods), sum(seniority)))


class Toll:
    """A trial that also keeps count of the losses in it."""

    def __init__(self, trial: Trial, doomed: Set[str], spent: Counter[str]) -> None:
        self.trial = trial
        self.losses: list[Loss] = []
        self.lost = set(doomed)
        self.spent = spent
        """Disruptions by budget."""
        self.reclaimed: dict[Account | None, Counter[int]] = defaultdict(Counter)
        """How many losses of each size each debtor has."""
        self._doomed = doomed

    def take(self, loss: Loss) -> None:
        self.losses.append(loss)
        if loss.budgets:
            self.spent.update(loss.budgets)
        self.reclaimed[loss.debtor][loss.milli] += 1
        for claim in loss.claims:
            self.lost.add(claim.pod.uid)
            self.trial.lift(claim.pod.uid)

    def checkpoint(self) -> tuple[int, int]:
        return self.trial.checkpoint(), len(self.losses)

    def undo(self, checkpoint: tuple[int, int]) -> None:
        self.trial.undo(checkpoint[0])
        while len(self.losses) > checkpoint[1]:
            self._forget(self.losses.pop())

    def reprieve(
        self, first: int, has_room: Callable[[Loss], bool], spoils: Callable[[Loss], bool]
    ) -> None:
        """Put back those of the losses from `first` on that are not needed, worst first.

        `has_room` is asked before a loss is put back, and is cheap. `spoils` is asked after.
        """
        kept = dict.fromkeys(self.losses[first:])
        places = {loss: place for place, loss in enumerate(kept)}
        enders = [loss for loss in kept if loss.ends_group]
        for loss in sorted(kept, key=lambda each: (each.ends_group, each.harm), reverse=True):
            later = (each for each in enders if each in kept and places[each] > places[loss])
            if not has_room(loss) or (loss.gang and any(each.gang == loss.gang for each in later)):
                continue
            start = self.trial.checkpoint()
            if loss.stand_in:
                self.trial.lift(loss.stand_in.uid)
            for claim in loss.claims:
                self.trial.put(claim)
            if spoils(loss):
                self.trial.undo(start)
            else:
                del kept[loss]
                self._forget(loss)
        self.losses[first:] = kept

    def _forget(self, loss: Loss) -> None:
        if loss.budgets:
            self.spent.subtract(loss.budgets)
        self.reclaimed[loss.debtor][loss.milli] -= 1
        for claim in loss.claims:
            if claim.pod.uid not in self._doomed:
                self.lost.discard(claim.pod.uid)
