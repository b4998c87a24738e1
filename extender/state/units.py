"""The record of a unit: a gang or a lone pod that waits to be scheduled as one.

`PendingPod` and `Gang` are the two kinds of unit. The store creates and removes them with their
pods, and what Berth knows of their wait goes with them. `engine/lifecycle.py` has the diagram of
the phases, and alone changes them. Times are on the steady clock.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from extender.index.allocations import Allocation
from extender.model.pod import Rank
from extender.model.refusal import PodRefusal
from extender.model.start_estimate import StartEstimate
from extender.preemption.find import SearchState
from extender.queues.entitlement import QuotaRequest


class UnitPhase(Enum):
    """How far a unit has come on its way to /bind."""

    UNQUEUED = auto()
    """Berth seeks no room for it: it is left to kube-scheduler, to its gang or to its Binding."""
    QUEUED = auto()
    """It is in the scheduling queue."""
    CLEARING = auto()
    """It has holds, and waits for victims to leave them."""
    PLANNED = auto()
    """It has holds, and waits for kube-scheduler to bring its pods to /bind."""


class Backoff(NamedTuple):
    """A time during which a unit gets no hold, because its last one came to nothing."""

    until: float
    attempts: int
    refusal: PodRefusal


@dataclass(slots=True)
class PreemptionState:
    """What is kept from one attempt to preempt for a unit to the next."""

    search: SearchState = field(default_factory=SearchState)
    note: str = ""
    """Why nothing was evicted for it."""
    paused_until: float = 0
    attempts: int = 0
    """How often pods were evicted for it without its starting."""
    reserve_at: float = 0
    """The earliest time for its next starvation reservation."""


class PlanRequest(NamedTuple):
    """What a plan's holds came to, and what that rests on."""

    request: QuotaRequest
    basis: tuple[int, int]
    """The number of holds, and the version of the Queues."""
    first: Allocation
    """The hold on whose node all were priced."""


@dataclass(eq=False, slots=True)
class Plan:
    """The holds of one unit, which are kept or released together."""

    unit: "Unit"
    rank: Rank
    members: set[str]
    expires_at: float = 0
    wake_at: float = 0
    """When to wake the members again, in case kube-scheduler missed the last time."""
    waiting_pods: dict[str, float] = field(default_factory=dict)
    """When each member that waits in /bind arrived, oldest first."""
    passed: set[str] = field(default_factory=set)
    """The members whose last /filter gave them their node. kube-scheduler has assumed them."""
    missed: dict[str, float] = field(default_factory=dict)
    """Since when kube-scheduler has left each member's held node out of its offers."""
    provisioning: tuple[float, float] | None = None
    """When it was first and last kept because a member's volume was being made."""
    victims: set[str] = field(default_factory=set)
    """The preempted pods that have yet to leave."""
    protected: bool = False
    """Others gave way for it, so no other Queue may take its holds."""
    planned_size: tuple[int, tuple[int, int]] | None = None
    """Of a gang: how many members it has once the plan is bound, and its minimums."""
    request: PlanRequest | None = None


@dataclass(eq=False, slots=True, kw_only=True)
class Unit:
    """A gang or a lone pod, with all that Berth remembers of its wait."""

    key: str = ""
    """The gang's key or the pod's UID. Reservations, Events and snapshots name the unit by it."""
    in_queue: bool = False
    deferral_seconds: int = 0
    """For how long units that come later may pass it. See `engine/run_times.py`."""
    plan: Plan | None = None
    last_refusal: PodRefusal | None = None
    """Of a queued gang: why the last attempt left it waiting."""
    backoff: Backoff | None = None
    """Kept for a while after it has ended, so that the next one is longer."""
    preemption: PreemptionState | None = None
    estimate: StartEstimate | None = None
    first_estimate: StartEstimate | None = None
    """The first that had a range, by which estimates are judged."""
    removed: bool = False
    """The store has dropped it: the pod is bound or deleted, or the gang has no member left."""

    @property
    def rank(self) -> Rank:
        """By priority, then by due time."""
        raise NotImplementedError

    @property
    def start_order(self) -> tuple[int, int]:
        """Among the members of one gang that start by themselves, the lowest goes first."""
        return (0, 0)

    @property
    def phase(self) -> UnitPhase:
        if self.plan:
            return UnitPhase.CLEARING if self.plan.victims else UnitPhase.PLANNED
        return UnitPhase.QUEUED if self.in_queue else UnitPhase.UNQUEUED

    def backoff_refusal(self, now: float) -> PodRefusal | None:
        """Return the refusal that the unit gets while it is backing off."""
        return self.backoff.refusal if self.backoff and now < self.backoff.until else None

    def ensure_preemption(self) -> PreemptionState:
        self.preemption = self.preemption or PreemptionState()
        return self.preemption


class Plans:
    """Every plan, oldest first, and the ways to look one up."""

    def __init__(self) -> None:
        self.by_member: dict[str, Plan] = {}
        self.clearing: dict[Plan, None] = {}
        self._all: dict[Plan, None] = {}

    def __iter__(self) -> Iterator[Plan]:
        return iter(self._all)

    def add(self, plan: Plan) -> None:
        plan.unit.plan, self._all[plan] = plan, None
        self.by_member.update(dict.fromkeys(plan.members, plan))

    def remove(self, plan: Plan) -> None:
        plan.unit.plan = None
        del self._all[plan]
        self.clearing.pop(plan, None)
        for uid in plan.members:
            del self.by_member[uid]

    def waiting_for(self, victim: str) -> list[Plan]:
        return [plan for plan in self.clearing if victim in plan.victims]
