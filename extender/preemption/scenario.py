"""The pods that a search has taken out of its trial, and what that would cost."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from extender.index.allocations import Allocation
from extender.index.cluster import Trial
from extender.model.pod import Pod
from extender.model.preemption import Recovery
from extender.queues.tree import QueueNode


class PreemptionReason(IntEnum):
    """Why a pod would go, mildest first."""

    LEAVING = 0
    STALE = 1
    """Its gang runs below its minimum, and was kept only because it would not come back."""
    RECLAIM = 2
    MOVE = 3
    PREEMPT = 4
    AWAIT = 5
    """It is left to finish."""


class GangImpact(IntEnum):
    """What a job loses."""

    ELASTIC = 0
    CORE = 1
    """It could do without one member, but this one is among those that it starts with."""
    WHOLE = 2


class DisruptionCost(NamedTuple):
    """Lower is better."""

    reason: PreemptionReason = PreemptionReason.LEAVING
    entitlement: int = 0
    recovery: Recovery = Recovery.REPLACED
    priority: int = -(1 << 62)
    gang_impact: GangImpact = GangImpact.ELASTIC
    work: float = 0
    """GPU-seconds run so far."""
    pods: int = 0
    seniority: int = 0
    """Minus a member's index."""


@dataclass(eq=False, slots=True)
class Disruption:
    """Pods that go together or not at all."""

    allocations: Sequence[Allocation]
    cost: DisruptionCost
    gang: str = ""
    ends_group: bool = False
    """A gang or a subgroup goes whole, with those of its members that were lost before."""
    budgets: Sequence[str] = ()
    """A disruption budget's UID for each pod that has one."""
    placeholder: Pod | None = None
    victim_queue: QueueNode | None = None
    """For a reclaim: the queue that was compared with the waiter's."""
    milli: int = 0
    """Its GPUs, in thousandths."""


def total_cost(disruptions: Iterable[Disruption]) -> DisruptionCost:
    *grades, work, pods, seniority = zip(
        DisruptionCost(), *(disruption.cost for disruption in disruptions), strict=True
    )
    return DisruptionCost._make((*map(max, grades), sum(work), sum(pods), sum(seniority)))


class Scenario:
    """A trial that also keeps count of the losses in it."""

    def __init__(self, trial: Trial, pending_evictions: Set[str], spent: Counter[str]) -> None:
        self.trial = trial
        self.disruptions: list[Disruption] = []
        self.removed_uids = set(pending_evictions)
        self.budgets_spent = spent
        """Disruptions by budget."""
        self.reclaimed: dict[QueueNode | None, Counter[int]] = defaultdict(Counter)
        """How many losses of each size each debtor has."""
        self._pending_evictions = pending_evictions

    def add(self, disruption: Disruption) -> None:
        self.disruptions.append(disruption)
        if disruption.budgets:
            self.budgets_spent.update(disruption.budgets)
        self.reclaimed[disruption.victim_queue][disruption.milli] += 1
        for allocation in disruption.allocations:
            self.removed_uids.add(allocation.pod.uid)
            self.trial.remove(allocation.pod.uid)

    def checkpoint(self) -> tuple[int, int]:
        return self.trial.checkpoint(), len(self.disruptions)

    def undo(self, checkpoint: tuple[int, int]) -> None:
        self.trial.undo(checkpoint[0])
        while len(self.disruptions) > checkpoint[1]:
            self._forget(self.disruptions.pop())

    def reprieve(
        self,
        first: int,
        has_room: Callable[[Disruption], bool],
        spoils: Callable[[Disruption], bool],
    ) -> None:
        """Put back those of the losses from `first` on that are not needed, worst first.

        `has_room` is asked before a loss is put back, and is cheap. `spoils` is asked after.
        """
        kept = dict.fromkeys(self.disruptions[first:])
        places = {disruption: place for place, disruption in enumerate(kept)}
        enders = [disruption for disruption in kept if disruption.ends_group]
        for disruption in sorted(kept, key=lambda each: (each.ends_group, each.cost), reverse=True):
            later = (each for each in enders if each in kept and places[each] > places[disruption])
            if not has_room(disruption) or (
                disruption.gang and any(each.gang == disruption.gang for each in later)
            ):
                continue
            start = self.trial.checkpoint()
            if disruption.placeholder:
                self.trial.remove(disruption.placeholder.uid)
            for allocation in disruption.allocations:
                self.trial.put(allocation)
            if spoils(disruption):
                self.trial.undo(start)
            else:
                del kept[disruption]
                self._forget(disruption)
        self.disruptions[first:] = kept

    def _forget(self, disruption: Disruption) -> None:
        if disruption.budgets:
            self.budgets_spent.subtract(disruption.budgets)
        self.reclaimed[disruption.victim_queue][disruption.milli] -= 1
        for allocation in disruption.allocations:
            if allocation.pod.uid not in self._pending_evictions:
                self.removed_uids.discard(allocation.pod.uid)
