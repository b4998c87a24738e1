"""What Berth would have done with a pod that another scheduler has just bound."""

from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from extender.diagnosis.dry_run import copies_of, dry_run
from extender.model.pod import Pod
from extender.state.journal import DecisionKind
from extender.state.state import SchedulerState


class Agreement(StrEnum):
    SAME = "same node"
    OTHER = "other node"
    WAIT = "wait"


class ShadowDecision(NamedTuple):
    agreement: Agreement
    node: str
    message: str


def shadow_decision(
    state: SchedulerState, uid: str, node: str, now: float
) -> ShadowDecision | None:
    """Ask before the index is told of the Binding. The opinion goes into the journal."""
    pending = state.store.pending.get(uid)
    if not (state.synced and pending and pending.adopted and pending.pod.managed):
        return None
    own, why = _choice(state, pending.pod, now)
    agreement = Agreement.SAME if own == node else Agreement.OTHER if own else Agreement.WAIT
    message = f"{pending.pod.scheduler} chose {node}" + (f"; with Berth it {why}" if why else "")
    kind = DecisionKind.WOULD_BIND if own else DecisionKind.WOULD_DELAY
    state.journal.note(state.unix_time(now), kind, replace(pending.pod, node=own), "", message)
    return ShadowDecision(agreement, own, message)


def _choice(state: SchedulerState, pod: Pod, now: float) -> tuple[str, str]:
    """Return the node, or else why the pod would wait."""
    if hold := state.index.holds.get(pod.uid):
        return hold.node, ""
    alone = state.store.unstarted_gang_of(pod) is None
    result = dry_run(state, copies_of(replace(pod, gang=None) if alone else pod, ours=True), now)
    if result.diagnosis or not result.placements:
        return "", result.as_diagnosis().sentence
    return result.placements[0].node, ""
