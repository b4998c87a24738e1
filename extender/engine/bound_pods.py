"""Take in a pod that has a node: it replaces its hold, and frees its room when it ends."""

from msgspec.structs import replace

from extender.engine.accounting import note_run
from extender.engine.allocate.expected_members import note_loss
from extender.engine.devices.holder_pods import delete_idle_holder_pods, note_holder_pod
from extender.engine.devices.observed import note_binding
from extender.engine.evict.evictor import note_eviction_progress
from extender.engine.evict.start_timeouts import watch_start
from extender.engine.idle_gpus import note_containers_started
from extender.engine.lifecycle import (
    drop_broken_plans,
    finish,
    leave_plan,
    review_node,
    victims_left,
)
from extender.engine.recorded_minimums import note_minimums
from extender.engine.run_times import learn_run_time
from extender.engine.store_updates import review_gangs, store_pod
from extender.engine.verbs.bind import bind_if_complete
from extender.engine.waits import note_start
from extender.index.allocations import Allocation, AllocationState
from extender.model.pod import HOLDER_POD_SHAPE, Pod, PodPhase
from extender.queues.limits import exceeded_by_resize
from extender.state.actions import FinishBind
from extender.state.journal import DecisionKind
from extender.state.state import SchedulerState
from extender.state.units import Plan


def put_bound_pod(state: SchedulerState, pod: Pod, now: float) -> None:
    old, pending = state.store.pods.get(pod.uid), state.store.pending.get(pod.uid)
    note_start(state, pending, now)
    emptied = store_pod(state, pod)
    if pending:
        finish(state, pending)
    plan, hold = state.plans.by_member.get(pod.uid), state.index.holds.get(pod.uid)
    if hold and (plan is None or pod.uid in plan.waiting_pods):
        _finish_bind(state, pod, hold, now)
    if plan:
        leave_plan(state, plan, pod.uid)
    if not (old and old.node):
        note_binding(state, pod, now, predicted=hold is not None)
    active, allocation = pod.phase is PodPhase.ACTIVE, _allocation_of(state, pod, now)
    _report_resize(state, pod)
    counts_version = state.index.pod_counts.version
    before = state.index.put(allocation) if active else state.index.release(pod.uid)
    if before and (not active or _room_of(before) != _room_of(allocation)):
        on_allocation_freed(state, before, now)
    elif pod.is_holder_pod and not before:
        state.scheduling_queue.activate_all()
    elif counts_version != state.index.pod_counts.version and _is_news(before, allocation):
        # It may be the neighbour that a pod waits for, or even out a spread.
        state.scheduling_queue.activate_all()
    drop_broken_plans(state, pod.node)
    note_run(state, pod, now)
    note_containers_started(state, old, pod, now)
    learn_run_time(state, old, pod, now)
    if old and old.gang != pod.gang:
        review_gangs(state, old)
    review_gangs(state, pod, emptied)
    note_loss(state, old, pod, now)
    note_minimums(state, pod, now)
    watch_start(state, pod, now)
    if plan and plan.unit.plan is plan:
        bind_if_complete(state, plan)


def on_allocation_freed(state: SchedulerState, allocation: Allocation, now: float) -> None:
    """Offer freed room first to the plans that preempted for it, and then to the queue."""
    uid, node, nodes = allocation.pod.uid, allocation.node, {allocation.node}
    idle = delete_idle_holder_pods(state, node, allocation.shared_gpus, now)
    for plan in _plans_done_waiting_for(state, uid):
        plan.victims.remove(uid)
        # kubelet has a shared GPU back only once its holder pod is gone too.
        if idle and _lacks_a_gpu(state, plan, node):
            plan.victims |= idle
        if not plan.victims:
            victims_left(state, plan, now)
            nodes |= {state.index.holds[member].node for member in plan.members}
    for each in sorted(nodes):
        review_node(state, each)


def review_terminating_pods(state: SchedulerState, now: float) -> None:
    """Stop charging for the pods that are overdue on a dead node, and resume if it comes back."""
    for uid in sorted(state.admissions.terminating):
        allocation = state.index.allocations[uid]
        if (abandoned := _is_abandoned(state, allocation.pod, now)) != allocation.abandoned:
            state.index.put(replace(allocation, abandoned=abandoned))
            note_run(state, allocation.pod, now)
            on_allocation_freed(state, allocation, now)
            state.scheduling_queue.activate_all()


def _plans_done_waiting_for(state: SchedulerState, uid: str) -> list[Plan]:
    """Return the plans to which a victim has left what they need: its room, or only its charge."""
    allocation = state.index.allocations.get(uid)
    if allocation is None:
        return state.plans.waiting_for(uid)
    holds = state.index.node_infos[allocation.node].holds
    plans = state.plans.waiting_for(uid) if allocation.abandoned else []
    return [plan for plan in plans if plan.members.isdisjoint(holds)]


def _is_abandoned(state: SchedulerState, pod: Pod, now: float) -> bool:
    """Say whether the pod's grace period is over, and no kubelet is there to confirm its end."""
    if not pod.gone_by or state.unix_time(now) <= pod.gone_by:
        return False
    node = state.index.nodes.get(pod.node)
    return node is None or node.down


def _report_resize(state: SchedulerState, pod: Pod) -> None:
    """Warn of a resize that passes a limit. The index must still have the pod's old shape."""
    before = state.index.allocations.get(pod.uid) if state.synced else None
    if before is None or before.pod.shape == pod.shape or pod.phase is not PodPhase.ACTIVE:
        return
    if exceeded := exceeded_by_resize(state.queues, before, pod.shape):
        message = f"it was resized in place, and is now {exceeded.as_refusal().full_text}"
        state.warn(pod, "ResizedPastLimit", message, series=pod.uid)


def _finish_bind(state: SchedulerState, pod: Pod, hold: Allocation, now: float) -> None:
    if hold.node == pod.node:
        state.outbox.append(FinishBind(pod.uid))
        state.journal.note(state.unix_time(now), DecisionKind.BOUND, pod)
    else:
        state.outbox.append(FinishBind(pod.uid, f"pod {pod.key} was bound to node {pod.node}"))


def _allocation_of(state: SchedulerState, pod: Pod, now: float) -> Allocation:
    """Make a bound pod's allocation. It keeps its hold's sequence: the order that kubelet saw."""
    leaving = note_eviction_progress(state, pod, now) | note_holder_pod(state, pod, now)
    gpus, shared = pod.recorded_gpus, pod.holder_pod_names
    allocation = Allocation(pod, pod.node, AllocationState.BOUND, 0, gpus, leaving, shared)
    if _is_abandoned(state, pod, now):
        allocation = replace(allocation, abandoned=True)
    if (last := state.index.allocations.get(pod.uid)) and last.node == pod.node:
        return replace(allocation, sequence=last.sequence, stale_observation=last.stale_observation)
    return allocation


def _is_news(before: Allocation | None, after: Allocation) -> bool:
    """Say whether the rules between pods see any difference."""
    if before is None or (before.state is not after.state and before.pod.hard_spread):
        return True
    return (before.pod.labels, before.leaving) != (after.pod.labels, after.leaving)


def _room_of(allocation: Allocation) -> tuple[object, ...]:
    """Return what an allocation keeps from others, on its node and in its Queue."""
    pod = allocation.pod
    charge = (pod.traits.queue, pod.non_preemptible, allocation.abandoned)
    return allocation.node, pod.shape, set(allocation.shared_gpus), charge


def _lacks_a_gpu(state: SchedulerState, plan: Plan, node: str) -> bool:
    node_info = state.index.node_infos[node]
    short = any(node_info.free_signed(name) < 0 for name, _ in HOLDER_POD_SHAPE.requests)
    return short and not plan.members.isdisjoint(node_info.holds)
