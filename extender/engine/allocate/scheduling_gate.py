"""Berth's scheduling gate: which new pods get it, and when it is removed.

A gated pod is queued like any other, and a hold opens its gate. So does finding no room, for as
many pods as its Queue's limits and the `Backlog` allow: kube-scheduler then marks them
unschedulable, and an autoscaler adds nodes for those alone.
"""

from collections.abc import Sequence

from extender.engine.equivalence import backlog_kind
from extender.engine.lifecycle import enqueue, open_gate
from extender.model.pod import Pod
from extender.model.refusal import PodRefusal
from extender.queues.limits import LimitExceeded, exceeded_limit_at_gate, has_limits, refusal_of
from extender.state.actions import Wake
from extender.state.pods import GateState, PendingPod
from extender.state.state import SchedulerState
from extender.state.units import UnitPhase

_PREEMPTORS_PAST_THE_BACKLOG = 16


def needs_gate(state: SchedulerState, pod: Pod) -> bool:
    """Say whether a pod that is being created could be stopped by its Queue, or by the backlog."""
    if pod.bypasses_berth or pod.node:
        return False
    if not state.listed:
        return bool(pod.traits.queue) or pod.traits.paused
    if pod.gang and pod.gang.blocked_by:
        # Its owner, which may name its Queue, has not been seen.
        return bool(state.queues.by_name)
    if state.queues.rejection(pod) or has_limits(state.queues, pod):
        return True
    return _is_behind_the_backlog(state, pod)


def ungate_within_limits(state: SchedulerState, waiting: Sequence[PendingPod]) -> None:
    """Open the gates of pods that found no room. A gang is shown whole, or not at all."""
    if not (gated := _gated(waiting)):
        return
    if len(gated) == len(waiting) and not backlog_admits(state, gated[0].pod):
        return
    rejected = any(state.queues.rejection(each.pod) for each in gated)
    if not (rejected or _exceeded_limit(state, gated)):
        _ungate(state, gated)


def ungate_to_preempt(state: SchedulerState, waiting: Sequence[PendingPod]) -> bool:
    """Open the gates of pods that would preempt, and say whether any was closed.

    Nothing is evicted for a pod until kube-scheduler has tried it. Of jobs that are alike, one at
    a time may pass a limit for that, and a few the backlog, or all would pass for the same victims.
    """
    if not (gated := _gated(waiting)):
        return False
    pod, is_limited = gated[0].pod, _exceeded_limit(state, gated)
    if is_limited or not backlog_admits(state, pod):
        class_ = (pod.traits.queue, pod.priority, pod.shape)
        passed = state.scheduling_queue.ungated_preemptors.setdefault(class_, [])
        passed[:] = (
            each
            for each in passed
            if not (each.removed or each.key in state.index.holds or each.pod.unresolvable)
        )
        if len(passed) >= (1 if is_limited else _PREEMPTORS_PAST_THE_BACKLOG):
            return True
        passed.append(gated[0])
    _ungate(state, gated)
    return True


def backlog_admits(state: SchedulerState, pod: Pod) -> bool:
    """Say whether kube-scheduler may be shown one more waiting pod like this one."""
    return state.backlog.admits(backlog_kind(state, pod), state.cycle_at)


def gate_refusal(state: SchedulerState, pending: PendingPod) -> PodRefusal | None:
    """Return what keeps a lone pod's gate closed, whatever nodes there are."""
    if pending.gate is not GateState.CLOSED:
        return None
    exceeded = _exceeded_limit(state, [pending])
    return refusal_of(state.queues, pending.pod) or (exceeded.as_refusal() if exceeded else None)


def gate_words(state: SchedulerState, pending: PendingPod) -> str:
    """Name a pod's closed gate by what keeps it closed."""
    if gate_refusal(state, pending) or backlog_admits(state, pending.pod):
        return "its queue's scheduling gate"
    return "the scheduling gate of a backlog that is longer than ungatedBacklog"


def request_ungating(state: SchedulerState, now: float) -> None:
    """Ask for each opening gate to be removed, and again until the watch shows that it is."""
    for unit in state.timers.ungate.due(now):
        state.timers.ungate[unit] = now + state.config.scheduler_lag_seconds
        state.outbox.append(Wake(state.store.pods[unit.key]))


def _is_behind_the_backlog(state: SchedulerState, pod: Pod) -> bool:
    """Say whether the backlog is full, and will take all the room that there is for such pods."""
    if not (pod.managed or state.queues.queue_node_of(pod)) or backlog_admits(state, pod):
        return False
    gang = state.store.gang_of(pod)
    if gang and not gang.started and any(e.gate is GateState.OPEN for e in gang.pending.values()):
        return False
    key = state.planner.key_of(pod)
    return state.planner.room(key, state.index.node_names.all_rows).total <= state.backlog.waiting


def _gated(waiting: Sequence[PendingPod]) -> list[PendingPod]:
    return [each for each in waiting if each.gate is GateState.CLOSED]


def _exceeded_limit(state: SchedulerState, gated: Sequence[PendingPod]) -> LimitExceeded | None:
    return exceeded_limit_at_gate(state.queues, [each.pod for each in gated])


def _ungate(state: SchedulerState, gated: Sequence[PendingPod]) -> None:
    for pending in gated:
        open_gate(state, pending)
        if pending.phase is UnitPhase.QUEUED:
            # Without its gate it is in another line.
            enqueue(state, pending)
