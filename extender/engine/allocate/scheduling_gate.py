"""Berth's scheduling gate: which new pods get it, and when it is removed.

A gated pod is queued like any other, and a hold opens its gate. So does finding no room, for as
many pods as its Queue's limits allow: kube-scheduler then marks them unschedulable, and an
autoscaler adds nodes for those alone.
"""

from collections.abc import Sequence

from extender.engine.lifecycle import enqueue, open_gate
from extender.model.pod import Pod
from extender.model.refusal import PodRefusal
from extender.queues.limits import LimitExceeded, exceeded_limit_at_gate, has_limits, refusal_of
from extender.state.actions import Wake
from extender.state.pods import GateState, PendingPod
from extender.state.state import SchedulerState
from extender.state.units import UnitPhase


def needs_gate(state: SchedulerState, pod: Pod) -> bool:
    """Say whether a pod that is being created could be stopped by its Queue."""
    if pod.bypasses_berth or pod.node:
        return False
    if not state.listed:
        return bool(pod.traits.queue)
    if pod.gang and pod.gang.blocked_by:
        # Its owner, which may name its Queue, has not been seen.
        return bool(state.queues.by_name)
    return bool(state.queues.rejection(pod)) or has_limits(state.queues, pod)


def ungate_within_limits(state: SchedulerState, waiting: Sequence[PendingPod]) -> None:
    gated = _gated(waiting)
    rejected = any(state.queues.rejection(each.pod) for each in gated)
    if gated and not (rejected or _exceeded_limit(state, gated)):
        _ungate(state, gated)


def ungate_to_preempt(state: SchedulerState, waiting: Sequence[PendingPod]) -> bool:
    """Open the gates of pods that would preempt, and say whether any was closed.

    Nothing is evicted for a pod until kube-scheduler has tried it. Of jobs that are alike, one at
    a time may pass a limit for that, or all would pass for the same victims.
    """
    if not (gated := _gated(waiting)):
        return False
    if _exceeded_limit(state, gated):
        pod, preemptors = gated[0].pod, state.scheduling_queue.ungated_preemptors
        last = preemptors.get(class_ := (pod.traits.queue, pod.priority, pod.shape))
        if last and not (last.removed or last.key in state.index.holds or last.pod.unresolvable):
            return True
        preemptors[class_] = gated[0]
    _ungate(state, gated)
    return True


def gate_refusal(state: SchedulerState, pending: PendingPod) -> PodRefusal | None:
    """Return what keeps a lone pod's gate closed, whatever nodes there are."""
    if pending.gate is not GateState.CLOSED:
        return None
    exceeded = _exceeded_limit(state, [pending])
    return refusal_of(state.queues, pending.pod) or (exceeded.as_refusal() if exceeded else None)


def request_ungating(state: SchedulerState, now: float) -> None:
    """Ask for each opening gate to be removed, and again until the watch shows that it is."""
    for unit in state.timers.ungate.due(now):
        state.timers.ungate[unit] = now + state.config.scheduler_lag_seconds
        state.outbox.append(Wake(state.store.pods[unit.key]))


def _gated(waiting: Sequence[PendingPod]) -> list[PendingPod]:
    return [each for each in waiting if each.gate is GateState.CLOSED]


def _exceeded_limit(state: SchedulerState, gated: Sequence[PendingPod]) -> LimitExceeded | None:
    return exceeded_limit_at_gate(state.queues, [each.pod for each in gated])


def _ungate(state: SchedulerState, gated: Sequence[PendingPod]) -> None:
    for pending in gated:
        open_gate(state, pending)
        if pending.phase is UnitPhase.QUEUED:
            # Without its gate it is of another equivalence class.
            enqueue(state, pending)
