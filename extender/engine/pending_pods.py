"""Take in a pod that has no node, from the watch or from a verb, and decide whether to queue it."""

from collections.abc import Callable

from msgspec.structs import replace

from extender.engine.allocate.other_schedulers import follow_foreign_nomination
from extender.engine.bound_pods import on_allocation_freed
from extender.engine.evict.evictor import note_eviction_progress
from extender.engine.evict.node_pressure import back_off_if_overusing
from extender.engine.evict.replacements import match_replacement
from extender.engine.idle_gpus import mark_if_of_idle_job
from extender.engine.lifecycle import (
    dequeue,
    drop_plan,
    enqueue,
    requeue,
    review_node,
    update_demand,
)
from extender.engine.ownership import comes_through_berth, should_adopt
from extender.engine.store_updates import adopt_gang_of, as_known, review_gangs, store_pod
from extender.engine.verbs.bind import bind_if_allocated
from extender.engine.waits import note_arrival
from extender.model.pod import Pod, RefusedBy
from extender.placement.key import PlacementKey
from extender.state.actions import RecordQueueTime
from extender.state.pods import GateState, PendingPod
from extender.state.state import SchedulerState
from extender.state.units import UnitPhase

_PROBLEM_REASONS = ("InvalidPod", "OwnerUnreadable", "MissingWiring")


def observe_from_verb(state: SchedulerState, pod: Pod, now: float) -> PendingPod:
    """Take in the pod of a verb request, which kube-scheduler may have seen before Berth did."""
    known, pod = state.store.pending.get(pod.uid), as_known(state, pod)
    if known is None:
        state.store.unconfirmed[pod.uid] = now
    changed = known is None or known.pod.has_queue_gate or _inputs(known.pod) != _inputs(pod)
    pending = put_pending_pod(state, pod, now) if known is None or changed else known
    pending.examined = True
    state.lookahead.note_arrival(pod.uid, now)
    if changed or not pending.adopted:
        _adopt(state, pending, now)
    return pending


def put_pending_pod(state: SchedulerState, pod: Pod, now: float) -> PendingPod:
    """Store a pod. If what decisions read of it has changed, drop its plan and queue it anew."""
    old = state.store.pods.get(pod.uid)
    if old and old.node and (allocation := state.index.release(pod.uid)):
        # Only a restored etcd un-binds a pod.
        state.protections.pending_evictions.pop(pod.uid, None)
        on_allocation_freed(state, allocation, now)
    emptied = store_pod(state, pod)
    pending = state.store.pending[pod.uid]
    if pending.gate is not GateState.OPEN and not pod.has_queue_gate:
        pending.gate, pending.refused_by_berth = GateState.OPEN, False
        state.timers.ungate.pop(pending, None)
        update_demand(state, pending)
    if pending.adopted and (gang := state.store.gang_of(pod)):
        gang.adopted = True
    if pod.claim_keys:
        state.devices.claimants.add(pod.uid)
    was_queued = pending.phase is UnitPhase.QUEUED
    if old is None or old.node or _inputs(old) != _inputs(pod):
        dequeue(state, pending)
        update_demand(state, pending)
        if plan := state.plans.by_member.get(pod.uid):
            drop_plan(state, plan, f"pod {pod.key} changed; planning again")
        if old:
            review_gangs(state, old, emptied)
        review_gangs(state, pod)
        if pending.adopted:
            _adopt(state, pending, now)
            (enqueue if was_queued else requeue)(state, pending)
    else:
        _follow_lesser_change(state, pending, old)
    follow_foreign_nomination(state, pending, now)
    note_eviction_progress(state, pod, now)
    return pending


def _follow_lesser_change(state: SchedulerState, pending: PendingPod, old: Pod) -> None:
    """Follow a change of labels or of status, which costs the pod neither its hold nor its turn."""
    pod = pending.pod
    if hold := state.index.holds.get(pod.uid):
        if (old.labels, old.extended_claim) != (pod.labels, pod.extended_claim):
            state.index.put(replace(hold, pod=pod))
        if old.extended_claim != pod.extended_claim and hold.node:
            review_node(state, hold.node)
            bind_if_allocated(state, hold.node)
    elif pending.phase is UnitPhase.QUEUED:
        enqueue(state, pending)
    elif old.unresolvable and not pod.unresolvable and pending.adopted:
        requeue(state, pending)


def consider(
    state: SchedulerState, pending: PendingPod, fits: Callable[[PlacementKey], bool], now: float
) -> None:
    """Adopt and queue a pod that the watch showed, if it is Berth's to find room for.

    A new lone pod is left to /filter. So is one that kube-scheduler refuses although it `fits`:
    the cause is then something that Berth does not know of, and that a hold would not cure.
    """
    pod = pending.pod
    if not pending.adopted and should_adopt(state, pod):
        _adopt(state, pending, now)
    if pending.gate is GateState.CLOSED:
        pending.refused_by_berth = True
        enqueue(state, pending)
    if not pending.adopted or pending.examined:
        return
    if pod.refused_by is RefusedBy.NOBODY:
        if pod.managed and not (pod.gang or pod.has_other_gate or pod.has_queue_gate):
            state.lookahead.add(pending)
        return
    if pod.uid in state.lookahead.held and pending.plan:
        drop_plan(state, pending.plan, "kube-scheduler found no node for it")
    state.lookahead.remove(pod.uid)
    pending.examined, pending.refused_by_berth = True, pod.refused_by is RefusedBy.BERTH
    is_planned = pod.managed or state.queues.queue_node_of(pod)
    if pending.refused_by_berth or (is_planned and not fits(state.planner.key_of(pod))):
        enqueue(state, pending)


def _inputs(pod: Pod) -> tuple[object, ...]:
    """Return all that a decision about a pending pod rests on."""
    problems = (pod.error, pod.warning, pod.gpu_env_error, pod.has_binding_annotations)
    eligibility = (pod.traits, pod.priority, pod.has_other_gate, pod.managed)
    return (
        pod.shape,
        pod.inter_pod,
        (pod.volume_claims, pod.claim_keys),
        pod.gang,
        pod.controller,
        problems,
        eligibility,
        pod.key,
    )


def _adopt(state: SchedulerState, pending: PendingPod, now: float) -> None:
    pod = pending.pod
    if not pending.adopted:
        if evicted := match_replacement(state, pod, now):
            has_overrun = evicted.overruns_at <= state.unix_time(now)
            queued = pod.created if has_overrun else evicted.queued or evicted.created
            state.store.put(replace(pod, queued=queued))
        if not mark_if_of_idle_job(state, pending, now) and evicted:
            state.outbox.append(RecordQueueTime(pending.pod))
        pod = pending.pod
        back_off_if_overusing(state, pending, now)
        note_arrival(state, pod, now)
    pending.adopted = True
    if not comes_through_berth(state, pod):
        update_demand(state, pending)
    if state.queues.rejection(pod) or pending.gate is GateState.CLOSED:
        state.timers.queue_check.setdefault(pending, now + state.config.scheduler_lag_seconds)
    elif state.queues.queue_node_of(pod) and not pending.refused_by_berth:
        state.scheduling_queue.newcomers[pending] = None
    reported, pending.reported = pending.reported, (pod.error, pod.warning, pod.gpu_env_error)
    for reason, old, new in zip(_PROBLEM_REASONS, reported, pending.reported, strict=True):
        if new and new != old:
            state.warn(pod, reason, new)
    adopt_gang_of(state, pod)
