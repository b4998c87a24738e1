"""Shadow mode: what Berth would have done with a pod that another scheduler has just bound."""

from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from extender.diagnosis.dry_run import DryRunResult, copies_of, dry_run
from extender.model.pod import Pod
from extender.state.journal import DecisionKind
from extender.state.state import SchedulerState


class Agreement(StrEnum):
    """How Berth's decision compares with the other scheduler's."""

    SAME = "same node"
    OTHER = "other node"
    WAIT = "wait"


class ShadowDecision(NamedTuple):
    """What Berth would have done. `node` is empty if the pod would have waited."""

    agreement: Agreement
    node: str
    message: str


def shadow_decision(
    state: SchedulerState, uid: str, node: str, now: float
) -> ShadowDecision | None:
    """Compare Berth's decision with a Binding, and record it in the journal.

    Call this before the index learns of the Binding. Returns None for a pod that is not Berth's.
    """
    pending = state.store.pending.get(uid)
    if not (state.synced and pending and pending.adopted and pending.pod.managed):
        return None
    pod = pending.pod
    message = f"{pod.scheduler} chose {node}"
    if hold := state.index.holds.get(uid):
        own = hold.node
    elif (result := _try_again(state, pod, now)).placements and not result.diagnosis:
        own = result.placements[0].node
    else:
        own = ""
        message += f"; with Berth it {result.as_diagnosis().sentence}"
    kind = DecisionKind.WOULD_BIND if own else DecisionKind.WOULD_DELAY
    state.journal.note(state.unix_time(now), kind, replace(pod, node=own), "", message)
    if not own:
        return ShadowDecision(Agreement.WAIT, own, message)
    return ShadowDecision(Agreement.SAME if own == node else Agreement.OTHER, own, message)


def _try_again(state: SchedulerState, pod: Pod, now: float) -> DryRunResult:
    """Dry-run a copy of the pod: alone, or as a whole gang if its gang has yet to start."""
    if state.store.unstarted_gang_of(pod) is None:
        pod = replace(pod, gang=None)
    return dry_run(state, copies_of(pod, adopted=True), now)
