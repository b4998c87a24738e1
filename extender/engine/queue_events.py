"""Apply changes to queues and budgets, and tell pods that their queue will not take them."""

from extender.engine.allocate.scheduling_gate import gate_refusal
from extender.model.preemption import DisruptionBudget
from extender.model.queue import Queue
from extender.state.actions import RecordEvent
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState


def put_queue(state: SchedulerState, name: str, queue: Queue | None) -> None:
    """None deletes it. What follows from a change is left to the pass, so a list costs one."""
    state.queues.put(name, queue)


def put_budget(state: SchedulerState, budget: DisruptionBudget, *, present: bool = True) -> None:
    protections = state.evictions.protections
    (protections.put_budget if present else protections.remove_budget)(budget)
    state.changed = True


def review_queues(state: SchedulerState, now: float) -> None:
    queues, doubtful = state.queues, state.doubtful
    if state.queues_reviewed != queues.version:
        state.queues_reviewed, state.changed = queues.version, True
        for uid, pending in state.store.pending.items():
            if pending.adopted and (pending.queue_message or queues.rejection(pending.pod)):
                doubtful.setdefault(uid, now + state.config.scheduler_lag_seconds)
        state.scheduling_queue.activate_all()
    # A pod and its queue are often created together, and seen in either order.
    for uid in [uid for uid, at in doubtful.items() if at <= now]:
        del doubtful[uid]
        if uid in state.store.pending:
            _tell(state, state.store.pending[uid])


def _tell(state: SchedulerState, pending: QueuedPod) -> None:
    pod, bar = pending.pod, state.queues.rejection(pending.pod)
    pod_refusal = bar or gate_refusal(state, pending)
    if pod_refusal and pod_refusal.text != pending.queue_message:
        reason = "QueueRefused" if bar else "QueueGated"
        state.outbox.append(RecordEvent(pod, reason, pod_refusal.text, series=pod.uid))
    pending.queue_message = pod_refusal.text if pod_refusal else ""
