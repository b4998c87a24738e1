"""A scenario: a trial with some victims removed, and what their eviction would cost.

The searches add disruptions to it, undo them, and reprieve those that were not needed. It keeps
what `VictimPolicy` must know of the victims so far: who is gone, which budgets are spent, and what
each queue has given. These counts stay true only if victims are removed and restored through it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from extender.index.allocations import NOWHERE, Allocation, AllocationState
from extender.index.cluster import Trial
from extender.model.pod import Pod
from extender.model.preemption import Recovery
from extender.queues.tree import QueueNode


class PreemptionReason(IntEnum):
    """Why a pod would go, in the order of cost within one search.

    The stages of `find.py` try moves alone first, as those lose no job its place. Once pods must be
    ended anyway, one that has no right to its room goes before one that has is moved.
    """

    LEAVING = 0
    """It is terminating already, or its eviction has been asked for."""
    STALE = 1
    """Its gang runs below its minimum, and was kept only because it would not come back."""
    IDLE = 2
    """Its GPUs have been idle for longer than its queue allows."""
    OVERRUN = 3
    """It is past the run time that it stated."""
    RECLAIM = 4
    """Its queue has what another is entitled to."""
    MOVE = 5
    """Consolidation: it is evicted, and another node is held for its replacement."""
    PREEMPT = 6
    """It has a lower priority."""
    AWAIT = 7
    """It is left to finish."""


class GangImpact(IntEnum):
    """What a job loses with a victim, least first."""

    ELASTIC = 0
    """A member or a subgroup beyond its minimum."""
    CORE = 1
    """One of the members that it starts with, though it has enough without this one."""
    WHOLE = 2


class DisruptionCost(NamedTuple):
    """The cost of some victims. Costs compare field by field, in this order. Lower is better."""

    reason: PreemptionReason = PreemptionReason.LEAVING
    entitlement: int = 0
    """Of the victim's own queue."""
    recovery: Recovery = Recovery.REPLACED
    priority: int = -(1 << 62)
    gang_impact: GangImpact = GangImpact.ELASTIC
    work: float = 0
    """GPU-seconds run so far."""
    pods: int = 0
    seniority: int = 0
    """Minus a member's index, so that the last members of a gang go first."""

    @property
    def grade(self) -> tuple[int, ...]:
        """The fields that say what kind of loss it is, rather than how large."""
        return self[:5]


@dataclass(eq=False, slots=True)
class Disruption:
    """Victims that go together or not at all, such as one pod or a whole gang, and their cost."""

    allocations: Sequence[Allocation]
    cost: DisruptionCost
    gang: str = ""
    ends_group: bool = False
    """A gang or a subgroup goes whole, with those of its members that were removed before."""
    budgets: Sequence[str] = ()
    """A disruption budget's UID for each pod that has one."""
    placeholders: Sequence[Pod] = ()
    """For a move: the pods that keep room for the replacements, in the order of `allocations`."""
    victim_queue: QueueNode | None = None
    """For a reclaim: the victims' queue."""
    milli: int = 0
    """Its GPUs, in thousandths."""

    @property
    def ends_gang(self) -> bool:
        """Whether a whole job of several pods goes."""
        return self.cost.gang_impact is GangImpact.WHOLE and bool(self.allocations[1:])


def total_cost(disruptions: Iterable[Disruption]) -> DisruptionCost:
    """Add up work, pods and seniority, and take the worst of each other field."""
    *grades, work, pods, seniority = zip(
        DisruptionCost(), *(disruption.cost for disruption in disruptions), strict=True
    )
    return DisruptionCost._make((*map(max, grades), sum(work), sum(pods), sum(seniority)))


class Scenario:
    """A trial, and the disruptions that have been made in it."""

    def __init__(self, trial: Trial, pending_evictions: Set[str], spent: Counter[str]) -> None:
        self.trial = trial
        self.disruptions: list[Disruption] = []
        self.removed_uids = set(pending_evictions)
        self.budgets_spent = spent
        """Disruptions by budget."""
        self._reclaimed: dict[QueueNode, Counter[int]] = defaultdict(Counter)
        """By queue, with those below it: the reclaims of each size, in thousandths of a GPU."""
        self._pending_evictions = pending_evictions

    def add(self, disruption: Disruption) -> None:
        self.note(disruption)
        for allocation in disruption.allocations:
            self.trial.remove(allocation.pod.uid)
        for placeholder in disruption.placeholders:
            # A moved pod stays in its queue's usage while a node is sought for it.
            self.trial.put(Allocation(placeholder, NOWHERE, AllocationState.PLANNED))

    def note(self, disruption: Disruption) -> None:
        """Count a disruption, and leave its pods in the index."""
        self.disruptions.append(disruption)
        if disruption.budgets:
            self.budgets_spent.update(disruption.budgets)
        self._count_reclaim(disruption, +1)
        for allocation in disruption.allocations:
            self.removed_uids.add(allocation.pod.uid)

    @property
    def placeholders(self) -> list[Pod]:
        return [pod for disruption in self.disruptions for pod in disruption.placeholders]

    def sizes_reclaimed(self, queue_node: QueueNode) -> list[int]:
        return [size for size, count in self._reclaimed[queue_node].items() if size and count]

    def checkpoint(self) -> tuple[int, int]:
        return self.trial.checkpoint(), len(self.disruptions)

    def added_since(self, checkpoint: tuple[int, int]) -> list[Disruption]:
        return self.disruptions[checkpoint[1] :]

    def undo(self, checkpoint: tuple[int, int]) -> None:
        self.trial.undo(checkpoint[0])
        while len(self.disruptions) > checkpoint[1]:
            self._forget(self.disruptions.pop())

    def reprieve(
        self,
        first: int,
        has_room: Callable[[Disruption], bool],
        breaks: Callable[[Disruption], bool],
    ) -> None:
        """Put back the disruptions from `first` on that are not needed, costliest first.

        `has_room` is asked before one is put back, and is cheap. `breaks` is asked after.
        """
        kept = dict.fromkeys(self.disruptions[first:])
        order = {disruption: at for at, disruption in enumerate(kept)}
        endings = [disruption for disruption in kept if disruption.ends_group]
        for disruption in sorted(kept, key=lambda each: (each.ends_group, each.cost), reverse=True):
            if not has_room(disruption):
                continue
            # A member cannot come back to a gang that a later disruption ends.
            later = (each for each in endings if each in kept and order[each] > order[disruption])
            if disruption.gang and any(each.gang == disruption.gang for each in later):
                continue
            start = self.trial.checkpoint()
            for placeholder in disruption.placeholders:
                self.trial.remove(placeholder.uid)
            for allocation in disruption.allocations:
                self.trial.put(allocation)
            if breaks(disruption):
                self.trial.undo(start)
            else:
                del kept[disruption]
                self._forget(disruption)
        self.disruptions[first:] = kept

    def _count_reclaim(self, disruption: Disruption, change: int) -> None:
        for queue_node in disruption.victim_queue.path() if disruption.victim_queue else ():
            self._reclaimed[queue_node][disruption.milli] += change

    def _forget(self, disruption: Disruption) -> None:
        if disruption.budgets:
            self.budgets_spent.subtract(disruption.budgets)
        self._count_reclaim(disruption, -1)
        for allocation in disruption.allocations:
            if allocation.pod.uid not in self._pending_evictions:
                self.removed_uids.discard(allocation.pod.uid)
