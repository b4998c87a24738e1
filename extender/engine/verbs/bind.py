"""/bind: the last check of a pod's node, and the place where a gang's members wait for each other.

Every call of `bind` leads to one `FinishBind`, at once or later, unless it is cancelled. No Binding
is written until all members of the plan are waiting, as with kube-scheduler's Permit plugins.
`bind_if_awaited` is the one exception.
"""

from typing import NamedTuple

from msgspec.structs import replace

from extender.engine.allocate.allocate import allocate
from extender.engine.allocate.arrival_order import is_enabled_by
from extender.engine.allocate.members import gang_refusal, unknown_level
from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.devices.claims import is_allocated, is_being_deallocated
from extender.engine.devices.holder_pods import delete_idle_holder_pods
from extender.engine.lifecycle import (
    back_off,
    drop_members_own_plans,
    drop_plan,
    hand_to_binder,
    renew_plan,
    requeue,
    review_node,
    start_plan,
)
from extender.engine.missing_metrics import policy_warning
from extender.engine.ownership import may_bind
from extender.engine.priority_labels import set_priority
from extender.engine.recorded_minimums import with_record_for_binding
from extender.engine.run_times import with_runtime_recorded
from extender.engine.store_updates import adopt_gang_of
from extender.index.allocations import Allocation, AllocationState
from extender.index.node_info import NodeInfo
from extender.model.pod import Pod, RefusedBy, admitted_as, with_traits
from extender.model.refusal import Refusal
from extender.model.sharing import as_wired_on
from extender.state.actions import Bind, Binding, FinishBind
from extender.state.gangs import Gang
from extender.state.pods import GateState, PendingPod
from extender.state.state import NOT_SYNCED, SchedulerState
from extender.state.units import Plan, UnitPhase


class BindRequest(NamedTuple):
    """kube-scheduler's request to bind a pod to a node."""

    uid: str
    namespace: str
    name: str
    node: str


def bind(state: SchedulerState, request: BindRequest, now: float) -> None:
    """Handle a request. A second one for a pod replaces the first."""
    cancel_bind(state, request.uid)
    if answer := early_answer(state, request) or _wait_for_plan(state, request, now):
        state.outbox.append(answer)


def cancel_bind(state: SchedulerState, uid: str) -> None:
    """Forget a request on which kube-scheduler hung up. It has freed the pod's room."""
    if plan := state.plans.by_member.get(uid):
        plan.waiting_pods.pop(uid, None)
        plan.passed.discard(uid)


def early_answer(state: SchedulerState, request: BindRequest) -> FinishBind | None:
    """Answer a request that is not for a pod that Berth could bind now. Binding twice succeeds."""
    pod = state.store.pods.get(request.uid)
    if pod and pod.node and (pod.namespace, pod.name, pod.node) == request[1:]:
        return FinishBind(request.uid)
    error = _request_error(state, request, pod)
    return FinishBind(request.uid, error) if error else None


def bind_succeeded(state: SchedulerState, uid: str) -> None:
    """Answer the request. The hold stays until the watch shows the pod, which then replaces it."""
    if pending := state.store.pending.get(uid):
        pending.written = True
        state.outbox.append(FinishBind(uid))


def bind_failed(state: SchedulerState, uid: str, cause: str, now: float, *, penalize: bool) -> None:
    """Release a hold whose Binding is certain not to exist. With `penalize`, back its unit off."""
    hold = state.index.holds.get(uid)
    if hold is None or hold.state is not AllocationState.BINDING:
        return
    state.index.release(uid)
    state.outbox.append(FinishBind(uid, cause))
    pending = state.store.pending[uid]
    unit = state.store.unit_of(pending)
    if penalize:
        back_off(state, unit, cause, now)
        state.warn(hold.pod, "FailedBinding", cause)
    if isinstance(unit, Gang):
        _hold_for_retry(state, pending, hold.node, unit, now)
    delete_idle_holder_pods(state, hold.node, hold.shared_gpus, now)
    review_node(state, hold.node)
    requeue(state, unit)


def bind_if_complete(state: SchedulerState, plan: Plan) -> None:
    """Have a plan's Bindings written, if all of its members are waiting in /bind.

    kube-scheduler has allocated their claims by then. What they got is checked once it is seen.
    """
    if len(plan.waiting_pods) < len(plan.members):
        return
    holds = sorted((state.index.holds[uid] for uid in plan.members), key=lambda h: h.sequence)
    if not all(is_allocated(state, hold) for hold in holds):
        return
    if error := _start_binding(state, holds):
        drop_plan(state, plan, error)
    else:
        hand_to_binder(state, plan)


def bind_if_allocated(state: SchedulerState, node: str) -> None:
    """Go on with the plans that waited in /bind for the claims on a node to be seen."""
    for hold in state.index.node_infos[node].planned_holds():
        if plan := state.plans.by_member.get(hold.pod.uid):
            bind_if_complete(state, plan)


def bind_if_awaited(state: SchedulerState, plan: Plan, now: float) -> None:
    """Bind the members that wait in /bind, if kube-scheduler will bring no other until then.

    It tries a pod that it refused for affinity or spread again only when a matching pod is bound.
    The other members keep their holds, each in a plan of its own.
    """
    if not plan.waiting_pods:
        return
    holds = state.index.holds
    arrived = sorted((holds[uid] for uid in plan.waiting_pods), key=lambda hold: hold.sequence)
    absent = [state.store.pending[uid] for uid in sorted(plan.members - plan.waiting_pods.keys())]
    if not all(
        each.pod.refused_by is RefusedBy.SCHEDULER and each.pod.inter_pod for each in absent
    ):
        return
    if not all(is_allocated(state, hold) for hold in arrived):
        return
    if not any(is_enabled_by(state, each.pod, hold.pod) for each in absent for hold in arrived):
        return
    if error := _start_binding(state, arrived):
        drop_plan(state, plan, error)
        return
    hand_to_binder(state, plan)
    for each in absent:
        start_plan(state, each, [each.pod], now).protected = True


def _request_error(state: SchedulerState, request: BindRequest, pod: Pod | None) -> str:
    key = f"{request.namespace}/{request.name}"
    if pod is None and state.store.is_deleted(request.uid):
        return f"pod {key} was deleted"
    if pod is None:
        unknown = f"unknown pod: Berth has not seen {key} with UID {request.uid}"
        return unknown if state.synced else NOT_SYNCED
    if pod.key != key:
        return f"UID {request.uid} belongs to pod {pod.key}, not {key}"
    if pod.node:
        return f"pod {key} is already bound to node {pod.node}"
    if not may_bind(state, pending := state.store.pending[pod.uid]):
        return f"pod {key} is not Berth's to bind: its scheduler is {pod.scheduler}"
    if pod.error:
        return f"{Refusal.BAD_POD.text}: {pod.error}"
    if pod.has_other_gate or pending.gate is GateState.CLOSED:
        return f"pod {key} has scheduling gates"
    return NOT_SYNCED if pod.managed and not state.synced else ""


def _wait_for_plan(state: SchedulerState, request: BindRequest, now: float) -> FinishBind | None:
    """Hold the requested node and wait for the plan's other members, or answer at once."""
    uid, node, pending = request.uid, request.node, state.store.pending[request.uid]
    pod, hold = pending.pod, state.index.holds.get(uid)
    if hold and hold.state is AllocationState.BINDING:
        if hold.node != node:
            return FinishBind(uid, f"pod {pod.key} is being bound to node {hold.node}")
        return FinishBind(uid) if pending.written else None
    if state.synced and node not in state.index.nodes:
        return FinishBind(uid, f"node {node}: {Refusal.UNKNOWN_NODE.text}")
    if is_being_deallocated(state, pod):
        return FinishBind(uid, Refusal.ALLOCATING_DEVICES.text)
    if hold is None and (gang := state.store.unstarted_gang_of(pod)):
        adopt_gang_of(state, pod)
        allocate(state, now, down_to=gang.rank)
        if uid not in state.index.holds:
            return FinishBind(uid, gang_refusal(state, gang).text)
    plan = state.plans.by_member.get(uid)
    if plan and plan.unit.phase is UnitPhase.CLEARING:
        return FinishBind(uid, Refusal.VICTIMS_LEAVING.text)
    if refusal := _hold_on(state, pod, node, now):
        return FinishBind(uid, f"node {node}: {refusal.text}")
    plan = plan or start_plan(state, pending, [pod], now)
    pending.refused_by_berth, plan.waiting_pods[uid] = False, now
    renew_plan(state, plan, now)
    bind_if_complete(state, plan)
    if hold and hold.node != node:
        review_node(state, hold.node)
    return None


def _hold_for_retry(
    state: SchedulerState, pending: PendingPod, node: str, gang: Gang, now: float
) -> None:
    """Hold a member's node until it has tried again: the bound members are no use without it."""
    is_possible = pending.key in gang.pending and node in state.index.nodes
    if is_possible and _hold_on(state, pending.pod, node, now) is None:
        plan = start_plan(state, pending, [pending.pod], now)
        if gang.backoff:
            plan.wake_at = max(now, gang.backoff.until)
            plan.expires_at = plan.wake_at + state.config.hold_seconds
    drop_members_own_plans(state, gang)


def _hold_on(state: SchedulerState, pod: Pod, node: str, now: float) -> Refusal | None:
    """Put the pod's hold on a node, or return why not. One that is there was kept valid."""
    index, hold = state.index, state.index.holds.get(pod.uid)
    if hold and hold.node == node:
        return None
    with with_usable_reservations(state, pod.uid, [pod], now), index.trial() as trial:
        trial.remove(pod.uid)
        rows, refusal = index.node_names.offer([node]).rows, None
        if hold is None and (everywhere := state.planner.refusal_of(pod)):
            refusal = everywhere.refusal
        elif not pod.managed:
            verdict = state.planner.unmanaged_verdicts(pod, rows).sum()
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
    """Fix the devices and ask for the Bindings to be written, or return an error.

    The devices are predicted once more, as these pods now reach kubelet ahead of any other hold,
    and their holder pods ahead of them. That must cost no pod on the node what it requires.
    """
    if rejection := state.planner.rejection([hold.pod for hold in holds]):
        return rejection.text
    bindings = []
    with state.index.trial() as trial:
        for planned in sorted(holds, key=lambda each: not each.shared_gpus):
            node_info = state.index.node_infos[planned.node]
            trial.put(hold := _binding_hold(state, node_info, planned))
            pod = hold.pod
            if refusal := _undeliverable(node_info, hold):
                return f"node {hold.node}: {refusal.text}"
            has_zones = pod.shape.containers and node_info.node and node_info.node.zones
            gpus, ordered = node_info.devices_of(pod.uid), bool(hold.recorded_gpus or has_zones)
            recorded = with_record_for_binding(state, admitted_as(pod, pod.admission_to_record))
            recorded = with_runtime_recorded(state, recorded)
            recorded = with_traits(recorded, queue_priority=set_priority(state, recorded))
            bindings.append(Binding(recorded, hold.node, gpus, hold.shared_gpus, ordered))
        for node in sorted({hold.node for hold in holds}):
            if state.planner.broken_holds(node):
                return f"node {node}: {Refusal.HELD.text}"
        trial.commit()
    state.outbox.append(Bind(tuple(bindings)))
    for hold in holds:
        if warning := policy_warning(state, hold.pod):
            state.warn(hold.pod, "PolicyNotApplied", warning, series=hold.pod.uid)
    return ""


def _binding_hold(state: SchedulerState, node_info: NodeInfo, planned: Allocation) -> Allocation:
    pod, free = planned.pod, node_info.assignment.free_of_bound
    if pod.shape.share and node_info.node:
        pod = as_wired_on(pod, node_info.node)
    return replace(
        state.index.new_hold(pod, planned.node, AllocationState.BINDING),
        recorded_gpus=node_info.admission(pod.shape, free).gpus if pod.shape.gpus else 0,
        shared_gpus=planned.shared_gpus,
        stale_observation=node_info.node.observed.get(pod.key) if node_info.node else None,
    )


def _undeliverable(node_info: NodeInfo, hold: Allocation) -> Refusal | None:
    needed = hold.pod.shape.gpus + node_info.holder_pods_needed_by(hold)
    if node_info.devices_of(hold.pod.uid).bit_count() < needed:
        return Refusal.GPUS_BUSY
    if any(gpu.closed for gpu in node_info.shared.by_sharer.get(hold.pod.uid, ())):
        return Refusal.GPUS_BUSY
    if node_info.lacks_links(hold):
        return Refusal.NOT_LINKED
    if hold.pod.shape.needs_links and node_info.may_lack_links(hold.pod.shape, hold):
        return Refusal.LINKS_UNCERTAIN
    if hold.pod.uid in node_info.assignment.claims.unallocatable:
        return Refusal.DEVICES_BUSY
    if node_info.lacks_zone(hold):
        rejected = hold.pod.uid in node_info.assignment.rejected
        return Refusal.NUMA_REJECTED if rejected else Refusal.NOT_ALIGNED
    return None
