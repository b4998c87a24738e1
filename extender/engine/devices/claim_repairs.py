"""Mend what kube-scheduler leaves behind on DRA nodes, and say which claims Berth cannot free.

- A waiting pod's claim stays allocated when its Binding fails, or when a Berth ends after writing
  it. That keeps the devices from others, and the pod from any other node. It is deallocated once
  none of its pods has a hold there, and they get none until the watch shows that.
- In Kubernetes 1.34, the claim of a plain request stays allocated after its pod has ended. It is
  deallocated too.
- kube-scheduler deletes such a claim if /bind fails, even if the Binding has been written. The pod
  then has no GPUs, and is evicted.
- Another scheduler may allocate a device that Berth's pod has just been bound with. Berth's pod is
  evicted, unless it has started.
"""

from collections import defaultdict

from msgspec.structs import replace

from extender.engine.devices.claims import WRITE_SECONDS
from extender.engine.evict.causes import CLAIM_LOST, DEVICE_CONFLICT
from extender.engine.evict.evictor import evict_or_warn
from extender.engine.lifecycle import review_node
from extender.engine.ownership import comes_through_berth, waits_for_berth
from extender.index.allocations import AllocationState
from extender.index.devices.claims import DraNode
from extender.index.node_info import NodeInfo
from extender.index.node_table import HAS_DRA
from extender.model.dra import AllocatedClaim
from extender.model.node import Node
from extender.model.pod import Pod, PodPhase
from extender.state.actions import DeallocateClaim, InspectClaim
from extender.state.devices import ClaimWrite
from extender.state.state import SchedulerState

_INSPECT_SECONDS = 30


def with_foreign_claims_marked(state: SchedulerState, node: Node) -> Node:
    """Return the node with each claim's `is_foreign`. An unseen pod may be anyone's."""
    if node.dra is None:
        return node
    claims = {
        key: claim._replace(is_foreign=_is_foreign(state, claim))
        for key, claim in node.dra.claims.items()
    }
    users = (uid for claim in claims.values() for uid in claim.users)
    if not all(uid in state.store.pods or state.store.is_deleted(uid) for uid in users):
        state.devices.nodes_with_unseen_users.add(node.name)
    return replace(node, dra=replace(node.dra, claims=claims))


def mark_foreign_claims_again(state: SchedulerState) -> None:
    names, state.devices.nodes_with_unseen_users = state.devices.nodes_with_unseen_users, set()
    for node in filter(None, map(state.index.nodes.get, sorted(names))):
        if (marked := with_foreign_claims_marked(state, node)) != node:
            state.index.put_node(marked)
            review_node(state, node.name)


def review_claims(state: SchedulerState, now: float) -> None:
    devices = state.devices
    if not state.index.table.any_flags & HAS_DRA:
        devices.claimants.clear()
        return
    mark_foreign_claims_again(state)
    devices.claim_writes = {k: each for k, each in devices.claim_writes.items() if now < each.until}
    devices.left_to_scheduler.pop_due(now)
    waiting = defaultdict[str, list[Pod]](list)
    for pending in filter(None, map(state.store.pending.get, sorted(devices.claimants))):
        for key in pending.pod.claim_keys:
            waiting[key].append(pending.pod)
    earlier, devices.claim_checks = devices.claim_checks, {}
    for node_info in state.index.table.node_infos.values():
        if (node := node_info.dra) is None:
            continue
        _resolve_conflicts(state, node, node_info, now)
        unused, missing = node_info.assignment.claims.unused, _missing_claims(node, node_info)
        for key in sorted(unused | missing.keys()):
            due_at = earlier.get(key, now + state.config.scheduler_lag_seconds)
            if due_at <= now and key in unused:
                _deallocate(state, node, key, waiting.get(key, []), now)
            elif due_at <= now and comes_through_berth(state, missing[key]):
                state.outbox.append(InspectClaim(missing[key], key))
                due_at = now + _INSPECT_SECONDS
            devices.claim_checks[key] = due_at


def evict_for_lost_claim(state: SchedulerState, action: InspectClaim, now: float) -> None:
    """Evict a pod whose claim the API server does not have."""
    allocation = state.index.allocations.get(action.pod.uid)
    if allocation and not allocation.leaving:
        why = f"its ResourceClaim {action.key} is gone, so its GPUs may be given to another pod"
        evict_or_warn(state, CLAIM_LOST, allocation.pod, why, now)


def _resolve_conflicts(
    state: SchedulerState, node: DraNode, node_info: NodeInfo, now: float
) -> None:
    """Evict the bound pods that have yet to start, and whose devices a foreign claim has too."""
    starting = [
        each.pod
        for each in node_info.allocations.values()
        if each.pod.not_started and not each.leaving and comes_through_berth(state, each.pod)
    ]
    for pod in starting:
        if key := next(filter(node.conflicts_with_foreign_claim, node.keys_of(pod)), ""):
            why = f"another scheduler has also allocated a device of its ResourceClaim {key}"
            evict_or_warn(state, DEVICE_CONFLICT, pod, why, now)


def _is_foreign(state: SchedulerState, claim: AllocatedClaim) -> bool:
    return not (claim.users and all(_is_berths_or_gone(state, uid) for uid in claim.users))


def _is_berths_or_gone(state: SchedulerState, uid: str) -> bool:
    if pending := state.store.pending.get(uid):
        return waits_for_berth(state, pending)
    pod = state.store.pods.get(uid)
    return comes_through_berth(state, pod) if pod else state.store.is_deleted(uid)


def _missing_claims(node: DraNode, node_info: NodeInfo) -> dict[str, Pod]:
    """Return the bound pods whose plain request has no claim on the node, by that claim's key."""
    assignment = node_info.assignment.claims
    found = (
        node_info.allocations[uid] for uid in (*assignment.predicted, *assignment.unallocatable)
    )
    bound = (each.pod for each in found if each.state is AllocationState.BOUND and not each.leaving)
    return {
        pod.extended_claim: pod
        for pod in bound
        if pod.extended_claim and pod.extended_claim not in node.dra.claims
    }


def _deallocate(
    state: SchedulerState, node: DraNode, key: str, waiting: list[Pod], now: float
) -> None:
    claim, pods = node.dra.claims[key], waiting
    owner = state.store.pods.get(claim.owner)
    if owner and owner.phase is not PodPhase.ACTIVE and owner.extended_claim == key:
        pods = [owner]
    is_theirs = {pod.uid for pod in pods}.issuperset(claim.reserved_for)
    is_ours = pods and all(_is_berths_or_gone(state, pod.uid) for pod in pods)
    if is_theirs and is_ours and key not in state.devices.claim_writes:
        write = ClaimWrite(node.node.name, now + WRITE_SECONDS, allocates=False)
        state.devices.claim_writes[key] = write
        state.devices.deallocated.update(pod.uid for pod in waiting)
        state.outbox.append(DeallocateClaim(tuple(pods), key, claim.uid))
