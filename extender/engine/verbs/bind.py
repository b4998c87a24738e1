"""`/bind`: the last check, and the gate where a gang's members wait for each other.

Every call to `arrive` leads to an `Answer`, at once or later, unless it is withdrawn.
"""

from typing import NamedTuple

from msgspec.structs import replace

from extender.engine.allocate.allocate import allocate, gang_refusal
from extender.engine.allocate.members import unknown_level
from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.devices.holder_pods import delete_idle_holder_pods
from extender.engine.telemetry_events import policy_warning
from extender.index.allocations import Allocation, AllocationState
from extender.index.node_info import NodeInfo
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.queues.limits import refusal_of
from extender.state.actions import Bind, Binding, FinishBind, RecordEvent
from extender.state.gangs import Gang
from extender.state.plans import Plan
from extender.state.pods import GateState, QueuedPod
from extender.state.state import NOT_SYNCED, SchedulerState


class BindRequest(NamedTuple):
    uid: str
    namespace: str
    name: str
    node: str


def bind(state: SchedulerState, request: BindRequest, now: float) -> None:
    """A second call for a pod replaces the first, so a refused one leaves nobody waiting."""
    cancel_bind(state, request.uid)
    error = early_answer(state, request)
    if error is None:
        error = _admit(state, state.store.pending[request.uid], request.node, now)
    if error is not None:
        state.outbox.append(FinishBind(request.uid, error))


def cancel_bind(state: SchedulerState, uid: str) -> None:
    """kube-scheduler hung up and has freed the pod's room, so the pod must not be bound now."""
    if plan := state.plans.by_member.get(uid):
        plan.waiting_pods.pop(uid, None)


def bind_succeeded(state: SchedulerState, uid: str) -> None:
    """The hold stays until the watch shows the pod, or its room would look free meanwhile."""
    if pending := state.store.pending.get(uid):
        pending.written = True
        state.outbox.append(FinishBind(uid))


def bind_failed(state: SchedulerState, uid: str, cause: str, now: float, *, back_off: bool) -> None:
    """Release a hold whose Binding is certain not to exist."""
    hold = state.index.holds.get(uid)
    if hold is None or hold.state is not AllocationState.BINDING:
        return
    state.index.release(uid)
    state.outbox.append(FinishBind(uid, cause))
    pod = state.store.pods[uid]
    key = state.store.key_of(pod)
    if back_off:
        state.back_off(key, cause, now)
        state.outbox.append(RecordEvent(hold.pod, "FailedBinding", cause))
    if gang := state.store.unstarted_gang_of(pod):
        _keep_place(state, pod, hold.node, gang, now)
    delete_idle_holder_pods(state, hold.node, hold.shared_gpus, now)
    state.review_node(hold.node)
    state.reenlist(key)


def bind_if_complete(state: SchedulerState, plan: Plan) -> None:
    if len(plan.waiting_pods) < len(plan.members):
        return
    holds = sorted((state.index.holds[uid] for uid in plan.members), key=lambda h: h.sequence)
    if error := _start_binding(state, holds):
        state.drop_plan(plan, error)
    else:
        state.plans.remove(plan)


def early_answer(state: SchedulerState, request: BindRequest) -> str | None:
    """Return the answer if the request is not about a pending pod. Binding twice is harmless."""
    key = f"{request.namespace}/{request.name}"
    pod = state.store.pods.get(request.uid)
    if pod is None and state.store.is_deleted(request.uid):
        return f"pod {key} was deleted"
    if pod is None:
        unknown = f"unknown pod: Berth has not seen {key} with UID {request.uid}"
        return unknown if state.synced else NOT_SYNCED
    if pod.key != key:
        return f"UID {request.uid} belongs to pod {pod.key}, not {key}"
    if pod.node:
        return "" if pod.node == request.node else f"pod {key} is already bound to node {pod.node}"
    if not (state.store.pending[pod.uid].adopted or pod.scheduler in state.config.scheduler_names):
        return f"pod {key} is not Berth's to bind: its scheduler is {pod.scheduler}"
    if pod.error:
        return f"{Refusal.BAD_POD.text}: {pod.error}"
    if pod.has_other_gate or state.store.pending[pod.uid].gate is GateState.CLOSED:
        return f"pod {key} has scheduling gates"
    return NOT_SYNCED if pod.managed and not state.synced else None


def _keep_place(state: SchedulerState, pod: Pod, node: str, gang: Gang, now: float) -> None:
    """Hold a member's node until it has tried again: the bound members are no use without it."""
    if (
        pod.uid in gang.pending
        and node in state.index.nodes
        and not _hold_on(state, pod, node, now)
    ):
        plan = state.start_plan(pod.uid, pod.rank, [pod], now)
        if backoff := state.scheduling_queue.backoffs.get(gang.key):
            plan.wake_at = max(now, backoff.until)
            plan.expires_at = plan.wake_at + state.config.hold_seconds
    state.drop_stray_plans(gang)


def _admit(state: SchedulerState, pending: QueuedPod, node: str, now: float) -> str | None:
    """Return the answer, or None if it comes later."""
    pod = pending.pod
    hold = state.index.holds.get(pod.uid)
    if hold and hold.state is AllocationState.BINDING:
        if hold.node != node:
            return f"pod {pod.key} is being bound to node {hold.node}"
        return "" if pending.written else None
    if state.synced and node not in state.index.nodes:
        return f"node {node}: {Refusal.UNKNOWN_NODE.text}"
    if hold is None and (gang := state.store.unstarted_gang_of(pod)):
        state.adopt_gang_of(pod)
        allocate(state, now, down_to=pod.rank)
        if pod.uid not in state.index.holds:
            return gang_refusal(state, gang).text
    plan = state.plans.by_member.get(pod.uid)
    if plan and plan.victims:
        return Refusal.VICTIMS_LEAVING.text
    if refusal := _hold_on(state, pod, node, now):
        return f"node {node}: {refusal.text}"
    plan = plan or state.start_plan(pod.uid, pod.rank, [pod], now)
    pending.refused_by_berth = False
    plan.waiting_pods[pod.uid] = now
    state.renew(plan, now)
    bind_if_complete(state, plan)
    if hold and hold.node != node:
        state.review_node(hold.node)
    return None


def _hold_on(state: SchedulerState, pod: Pod, node: str, now: float) -> Refusal | None:
    """Move or take the pod's hold. One that is already there was checked on every event."""
    index = state.index
    hold = index.holds.get(pod.uid)
    if hold and hold.node == node:
        return None
    with with_usable_reservations(state, pod.uid, [pod], now), index.trial() as trial:
        trial.remove(pod.uid)
        rows, refusal = index.node_names.offer([node]).rows, None
        if hold is None and (pod_refusal := refusal_of(state.queues, pod)):
            refusal = pod_refusal.refusal
        elif not pod.managed:
            verdict = state.planner.unmanaged_verdicts(pod.shape, rows).sum()
            refusal = Refusal(int(verdict)) if verdict else None
        elif pod.gang and unknown_level(state, pod.gang.topology_requests):
            refusal = Refusal.UNKNOWN_LEVEL
        else:
            refusal = state.rank_nodes(pod, rows).refusal(0)
        if refusal is None:
            trial.hold(pod, node)
            trial.commit()
    return refusal


def _start_binding(state: SchedulerState, holds: list[Allocation]) -> str:
    """Fix the devices and ask for the writes, or return why not.

    The devices are predicted once more, as these pods now reach kubelet ahead of any other hold,
    and their holders ahead of them. That must cost neither them nor those holds what is required.
    """
    index, bindings = state.index, []
    with index.trial() as trial:
        for planned in sorted(holds, key=lambda each: not each.shared_gpus):
            pod, node, node_info = planned.pod, planned.node, index.node_infos[planned.node]
            gpus = (
                node_info.admission(pod.shape, node_info.assignment.free_of_bound).gpus
                if pod.shape.gpus
                else 0
            )
            hold = index.new_hold(pod, node, AllocationState.BINDING)
            outdated = node_info.node.observed.get(pod.key) if node_info.node else None
            hold = replace(
                hold,
                recorded_gpus=gpus,
                shared_gpus=planned.shared_gpus,
                stale_observation=outdated,
            )
            trial.put(hold)
            if refusal := _undeliverable(node_info, hold):
                return f"node {node}: {refusal.text}"
            ordered = bool(
                gpus or (pod.shape.containers and node_info.node and node_info.node.zones)
            )
            bindings.append(
                Binding(pod, node, node_info.devices_of(pod.uid), hold.shared_gpus, ordered)
            )
        for node in sorted({hold.node for hold in holds}):
            if state.planner.broken_holds(node):
                return f"node {node}: {Refusal.HELD.text}"
        trial.commit()
    state.outbox.append(Bind(tuple(bindings)))
    for pod in (hold.pod for hold in holds):
        if warning := policy_warning(state, pod):
            state.outbox.append(RecordEvent(pod, "PolicyNotApplied", warning, series=pod.uid))
    return ""


def _undeliverable(node_info: NodeInfo, hold: Allocation) -> Refusal | None:
    if node_info.devices_of(
        hold.pod.uid
    ).bit_count() < hold.pod.shape.gpus + node_info.holder_pods_needed_by(hold):
        return Refusal.GPUS_BUSY
    if node_info.lacks_links(hold):
        return Refusal.NOT_LINKED
    if node_info.lacks_zone(hold):
        rejected = hold.pod.uid in node_info.assignment.rejected
        return Refusal.NUMA_REJECTED if rejected else Refusal.NOT_ALIGNED
    return None
