"""Let pods through Berth's scheduling gate.

A gated pod waits in the backlog like any other, and a hold opens its gate. So does finding no room,
for as many as its queue's ceilings allow: kube-scheduler then marks them unschedulable, and an
autoscaler buys nodes for those alone.
"""

from collections.abc import Sequence

from extender.model.pod import Pod
from extender.model.refusal import PodRefusal
from extender.queues.limits import LimitExceeded, exceeded_limit_at_gate, has_limits, refusal_of
from extender.state.actions import Wake
from extender.state.pods import GateState, QueuedPod
from extender.state.state import SchedulerState


def needs_gate(state: SchedulerState, pod: Pod) -> bool:
    """Judge a pod that is being created. One that no ceiling could stop is spared the write."""
    queues = state.queues
    if pod.bypasses_berth or pod.node:
        return False
    if not state.listed:
        return bool(pod.traits.queue)
    if pod.gang and pod.gang.blocked_by:
        # Its owner, which may name its queue, has not been seen.
        return bool(queues.by_name)
    return bool(queues.rejection(pod)) or has_limits(queues, pod)


def ungate_within_limits(state: SchedulerState, waiting: Sequence[QueuedPod]) -> None:
    gated = _gated(waiting)
    if gated and not (
        any(state.queues.rejection(each.pod) for each in gated) or _excess(state, gated)
    ):
        _admit(state, gated)


def ungate_to_preempt(state: SchedulerState, waiting: Sequence[QueuedPod]) -> bool:
    """Say whether any is gated: nothing is evicted for a pod until kube-scheduler has tried it.

    Of jobs that are alike, one at a time may pass a ceiling for that, or all would pass for the
    same victims.
    """
    gated, pending = _gated(waiting), state.store.pending
    if not gated:
        return False
    if _excess(state, gated):
        passers = {kind: uid for kind, uid in state.passers.items() if uid in pending}
        pod = gated[0].pod
        last = passers.get(kind := (pod.traits.queue, pod.priority, pod.shape))
        if last and not (last in state.index.holds or pending[last].pod.unresolvable):
            return True
        state.passers = passers | {kind: pod.uid}
    _admit(state, gated)
    return True


def gate_refusal(state: SchedulerState, pending: QueuedPod) -> PodRefusal | None:
    """Say what keeps a lone pod at the gate, whatever nodes there are."""
    if pending.gate is not GateState.CLOSED:
        return None
    exceeded = _excess(state, [pending])
    return refusal_of(state.queues, pending.pod) or (exceeded.as_refusal() if exceeded else None)


def request_ungating(state: SchedulerState, now: float) -> None:
    """Ask for each gate to be taken off, and again until the watch shows that it is."""
    for uid, at in state.opening.items():
        if at <= now:
            state.opening[uid] = now + state.config.scheduler_lag_seconds
            state.outbox.append(Wake(state.store.pending[uid].pod))


def _gated(waiting: Sequence[QueuedPod]) -> list[QueuedPod]:
    return [each for each in waiting if each.gate is GateState.CLOSED]


def _excess(state: SchedulerState, gated: Sequence[QueuedPod]) -> LimitExceeded | None:
    return exceeded_limit_at_gate(state.queues, [each.pod for each in gated])


def _admit(state: SchedulerState, gated: Sequence[QueuedPod]) -> None:
    for pending in gated:
        state.admit(pending)
        if pending.pod.uid in state.scheduling_queue:
            state.enlist(pending)
