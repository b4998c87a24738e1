"""The one chain of reasoning about a pod. It yields an `Assessment`, which has no words yet.

`diagnose.py` words the answer from it, and `messages/summary.py` the line that heads the nodes'
verdicts. The first of these steps that applies decides the outcome:

1. The pod has finished, or is bound.
2. It is invalid, or has somebody else's scheduling gate.
3. It holds a node.
4. It names another scheduler, which has not tried it.
5. It is refused before any node is tried: its gang is incomplete, say, or it is backing off.
6. The planner tries it, with the members that must start with it, and finds room or none.

The state is left as it was found.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from extender.diagnosis.attempts import Fits, NoRoom, try_copies, try_placement
from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.ownership import is_left_to_berth
from extender.engine.run_times import with_forecast_window
from extender.index.allocations import Allocation, AllocationState
from extender.model.pod import Pod, PodPhase, RefusedBy
from extender.model.refusal import PodRefusal
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState


class NotTried(Enum):
    """Why Berth seeks no room for a pod."""

    FINISHED = auto()
    INVALID = auto()
    GATED = auto()
    OTHER_SCHEDULER = auto()


Outcome = NotTried | Allocation | PodRefusal | NoRoom | Fits


class Assessment(NamedTuple):
    """Where the chain of reasoning ended for one pod."""

    pending: PendingPod
    """The pod's record. A pod that is not pending gets one that is in no store."""
    gang: Gang | None
    """The gang or subgroup that the pod must start with."""
    outcome: Outcome

    @property
    def members(self) -> list[PendingPod]:
        return list(self.gang.pending.values()) if self.gang else [self.pending]


@contextmanager
def assess(state: SchedulerState, pod: Pod, now: float) -> Iterator[Assessment]:
    """Assess a pod, which need not be in the cluster.

    Inside the block, the reservations that the pod may use are still lifted, so that whatever is
    said about its outcome is worked out on the same free room.
    """
    known, pod = state.store.pending.get(pod.uid), with_forecast_window(state, pod)
    pending = replace(known, pod=pod) if known else PendingPod(pod, adopted=True)
    gang = state.store.unstarted_gang_of(pod) if known else None
    if outcome := _outcome_without_trial(state, pending):
        yield Assessment(pending, gang, outcome)
        return
    pods = [each.pod for each in gang.pending.values()] if gang else [pod]
    with with_usable_reservations(state, state.store.key_of(pod), pods or [pod], now):
        if not known and pod.gang and pod.gang.size > 1:
            outcome = try_copies(state, pending, pod.gang.size)
        else:
            outcome = try_placement(state, pending, gang, state.peers_of, now)
        yield Assessment(pending, gang, outcome)


def own_defect(pod: Pod) -> NotTried | None:
    """Return what, in the pod itself, keeps it from being tried."""
    if pod.error:
        return NotTried.INVALID
    return NotTried.GATED if pod.has_other_gate else None


def _outcome_without_trial(state: SchedulerState, pending: PendingPod) -> Outcome | None:
    pod = pending.pod
    allocation = state.index.allocations.get(pod.uid)
    if pod.phase is not PodPhase.ACTIVE:
        return NotTried.FINISHED
    if allocation and allocation.state is AllocationState.BOUND:
        return allocation
    if defect := own_defect(pod):
        return defect
    if allocation:
        return allocation
    if pod.refused_by is RefusedBy.NOBODY and not is_left_to_berth(state, pending):
        return NotTried.OTHER_SCHEDULER
    return None
