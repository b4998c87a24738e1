"""The handlers for Queues and disruption budgets, and Events for pods that a Queue holds up."""

from extender.engine.accounting import count_snapshot
from extender.engine.admission import review_admissions
from extender.engine.advance_reservations.review import review_advance_reservations
from extender.engine.allocate.scheduling_gate import gate_refusal
from extender.engine.devices.claim_repairs import mark_foreign_claims_again
from extender.engine.idle_gpus import mark_idle_pods
from extender.engine.lifecycle import recall_turns
from extender.model.preemption import DisruptionBudget
from extender.model.queue import Queue
from extender.model.refusal import Refusal
from extender.model.resource_quota import ResourceQuota
from extender.state.actions import RecordEvent
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState

_CHECKS_PER_CYCLE = 256


def put_queue(state: SchedulerState, name: str, queue: Queue | None) -> None:
    """Add or update a Queue, or delete it with None. The next cycle follows up, once for many."""
    state.queues.put(name, queue)


def put_budget(state: SchedulerState, budget: DisruptionBudget, *, present: bool = True) -> None:
    (state.protections.put_budget if present else state.protections.remove_budget)(budget)
    state.changed = True


def put_resource_quota(state: SchedulerState, quota: ResourceQuota, *, present: bool) -> None:
    old = state.resource_quotas.by_namespace.get(quota.namespace, {}).get(quota.uid)
    has_more_gpus = state.resource_quotas.put(quota, present=present)
    if (old.scopes if old else ()) != (quota.scopes if present else ()):
        # A priority label may no longer count, or count again.
        state.scheduling_queue.to_rank = list(state.scheduling_queue)
    if state.resource_quotas.waits or state.resource_quotas.turns or has_more_gpus:
        state.scheduling_queue.activate_all()


def settle_snapshot(state: SchedulerState, now: float) -> None:
    """Do for a saved cluster what the cycle would have done. No Queue of it is still to come."""
    mark_foreign_claims_again(state)
    review_admissions(state, now)
    state.queues.review_orphans(now, grace_seconds=0)
    review_advance_reservations(state, now)
    count_snapshot(state, now)
    recall_turns(state)
    for node in state.gpu_activities.nodes():
        mark_idle_pods(state, node, now)


def review_queues(state: SchedulerState, now: float) -> None:
    queues, checks = state.queues, state.timers.queue_check
    if not state.watches_live:
        queues.orphans.restart_grace()
    elif queues.review_orphans(now):
        state.changed = True
    if state.queues_reviewed != queues.version:
        state.queues_reviewed, state.changed = queues.version, True
        for pending in state.store.pending.values():
            if pending.adopted and (pending.queue_message or queues.rejection(pending.pod)):
                checks.setdefault(pending, now + state.config.scheduler_lag_seconds)
        state.scheduling_queue.to_rank = list(state.scheduling_queue)
        state.scheduling_queue.activate_all()
    # The check is delayed, as a pod and its Queue are often created together.
    for unit in checks.pop_due(now, _CHECKS_PER_CYCLE):
        _report(state, state.store.pending[unit.key])


def _report(state: SchedulerState, pending: PendingPod) -> None:
    pod, rejection = pending.pod, state.queues.rejection(pending.pod)
    refusal = rejection or gate_refusal(state, pending)
    if refusal and refusal.text != pending.queue_message:
        if refusal.refusal is Refusal.PAUSED:
            state.outbox.append(RecordEvent(pod, "Paused", refusal.cause, pod.uid, normal=True))
        else:
            state.warn(pod, "QueueRefused" if rejection else "QueueGated", refusal.text, pod.uid)
    pending.queue_message = refusal.text if refusal else ""
