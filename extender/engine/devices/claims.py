"""Write Berth's choice of cards on a pod's ResourceClaims, and undo allocations that go unused.

kube-scheduler allocates a claim after /filter, to the first devices that will do. Where other cards
would serve the pod better, /filter refuses it until Berth has allocated the claim itself.

What must hold:
- No device is allocated twice. On one node, Berth and kube-scheduler never allocate at once.
- A pod is bound only once the watch shows its claims allocated on its node.
- A claim is deallocated only while none of its pods has a hold on its node. They get none until the
  watch shows that.
"""

from collections import defaultdict

from extender.engine.lifecycle import renew_plan, wake_members
from extender.engine.ownership import comes_through_berth
from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.claims import DraNode
from extender.index.node_info import NodeInfo
from extender.model.gpu_links import mask_of
from extender.model.pod import Pod
from extender.state.actions import AllocateClaim, DeallocateClaim
from extender.state.devices import ClaimWrite
from extender.state.state import SchedulerState

_WRITE_SECONDS = 15
"""How long a write may take to show in the watch. The writer gives up sooner."""


def takes_dra_gpus(state: SchedulerState, pod: Pod, nodes: list[str]) -> bool:
    """Say whether the pod would get its GPUs through DRA on any of these nodes."""
    found = (state.index.nodes.get(name) for name in nodes) if pod.shape.has_gpus else ()
    return any(node and node.dra and node.dra.serves_gpus for node in found)


def awaits_claim_write(state: SchedulerState, hold: Allocation, now: float) -> bool:
    """Have Berth's choices written on a hold's node, and say whether its pod must wait for one."""
    plan, holds = state.plans.by_member[hold.pod.uid], state.index.holds
    members = plan.members if _awaits_choice(state, hold) else [hold.pod.uid]
    for node in sorted({holds[uid].node for uid in members}):
        _allocate_on(state, state.index.node_infos[node], now)
    is_busy = any(write.node == hold.node for write in state.devices.claim_writes.values())
    return (is_busy and not is_allocated(state, hold)) or _awaits_choice(state, hold)


def is_being_deallocated(state: SchedulerState, pod: Pod) -> bool:
    writes = state.devices.claim_writes
    return any(key in writes and not writes[key].allocates for key in pod.claim_keys)


def is_allocated(state: SchedulerState, hold: Allocation) -> bool:
    """Say whether the watch shows all of the pod's claims allocated on its hold's node."""
    node = state.index.node_infos[hold.node].dra
    return node is None or all(key in node.dra.claims for key in node.keys_of(hold.pod))


def note_claims(state: SchedulerState, name: str, now: float) -> None:
    """Follow a change to a node's claims: end the writes that it shows, and start the next."""
    node_info, writes = state.index.node_infos[name], state.devices.claim_writes
    claims = node_info.dra.dra.claims if node_info.dra else {}
    done = [
        k for k, each in writes.items() if each.node == name and each.allocates == (k in claims)
    ]
    for key in done:
        del writes[key]
    for hold in node_info.planned_holds() if done else ():
        plan = state.plans.by_member[hold.pod.uid]
        renew_plan(state, plan, now)
        wake_members(state, plan)


def allocation_failed(state: SchedulerState, action: AllocateClaim, why: str, now: float) -> None:
    """Leave a pod's claims to kube-scheduler for a while. /bind still checks what they get."""
    pod = action.pod
    state.devices.claim_writes.pop(action.key, None)
    state.devices.left_to_scheduler[pod.uid] = now + state.config.verb_memory_seconds
    message = f"Berth cannot write its choice of GPUs on ResourceClaim {action.key}: {why}"
    state.warn(pod, "FailedAllocation", message, series=pod.uid)


def review_claims(state: SchedulerState, now: float) -> None:
    """Deallocate the claims of waiting pods that have no hold where the devices are.

    kube-scheduler leaves a claim allocated when its Binding fails, and a Berth may have ended after
    it wrote one. Either keeps the devices from others, and the pod from any other node.
    """
    devices = state.devices
    devices.claim_writes = {k: each for k, each in devices.claim_writes.items() if now < each.until}
    list(devices.left_to_scheduler.pop_due(now))
    devices.claimants &= state.store.pending.keys() if devices.claimants else set()
    users, unused_since = defaultdict[str, list[Pod]](list), {}
    for pod in (state.store.pods[uid] for uid in sorted(devices.claimants)):
        for key in pod.claim_keys:
            users[key].append(pod)
    for node_info in state.index.table.node_infos.values() if users else ():
        for key in sorted(node_info.assignment.claims.unused.intersection(users)):
            unused_since[key] = devices.unused_since.get(key, now)
            if node_info.dra and now - unused_since[key] >= state.config.scheduler_lag_seconds:
                _deallocate(state, node_info.dra, key, users[key], now)
    devices.unused_since = unused_since


def _deallocate(
    state: SchedulerState, node: DraNode, key: str, pods: list[Pod], now: float
) -> None:
    claim = node.dra.claims[key]
    is_theirs = {pod.uid for pod in pods}.issuperset(claim.reserved_for)
    is_ours = all(comes_through_berth(state, pod) for pod in pods)
    if is_theirs and is_ours and key not in state.devices.claim_writes:
        write = ClaimWrite(node.node.name, now + _WRITE_SECONDS, allocates=False)
        state.devices.claim_writes[key] = write
        state.outbox.append(DeallocateClaim(pods[0], key, claim.uid, claim.reserved_for))


def _chosen_keys(state: SchedulerState, node: DraNode, pod: Pod) -> list[str]:
    """Return the keys of the pod's claims that Berth has yet to allocate on this node."""
    if not node.chooses_cards(pod.shape) or pod.uid in state.devices.left_to_scheduler:
        return []
    pairs = zip(pod.claim_keys, node.claims_of(pod.shape), strict=True)
    return [key for key, claim in pairs if claim.may_choose and key not in node.dra.claims]


def _awaits_choice(state: SchedulerState, hold: Allocation) -> bool:
    node = state.index.node_infos[hold.node].dra
    return bool(node and _chosen_keys(state, node, hold.pod))


def _allocate_on(state: SchedulerState, node_info: NodeInfo, now: float) -> None:
    """Ask for the choices of a node's holds to be written, unless some allocation is unseen."""
    node, writes = node_info.dra, state.devices.claim_writes
    if node is None or any(write.node == node.node.name for write in writes.values()):
        return
    if any(_is_with_scheduler(state, hold) for hold in node_info.holds.values()):
        return
    # A claim keeps its devices for a moment after its pod has gone.
    taken = mask_of(each.position for claim in node.dra.claims.values() for each in claim.devices)
    for pod in (hold.pod for hold in node_info.planned_holds()):
        predicted = node_info.assignment.claims.predicted.get(pod.uid, {})
        chosen = {key: predicted.get(key, ()) for key in _chosen_keys(state, node, pod)}
        mask = mask_of(each.position for devices in chosen.values() for each in devices)
        is_ready = all(key and devices and key not in writes for key, devices in chosen.items())
        if is_ready and not node.dra.layout.cards_of(mask) & node.dra.layout.cards_of(taken):
            for key, devices in chosen.items():
                writes[key] = ClaimWrite(node.node.name, now + _WRITE_SECONDS, allocates=True)
                named = tuple((each.request, node.dra.names[each.position]) for each in devices)
                state.outbox.append(AllocateClaim(pod, key, node.node.name, named))


def _is_with_scheduler(state: SchedulerState, hold: Allocation) -> bool:
    """Say whether kube-scheduler may have allocated devices to a hold's pod, yet unseen."""
    plan, uid = state.plans.by_member.get(hold.pod.uid), hold.pod.uid
    has_passed = plan is not None and (uid in plan.passed or uid in plan.waiting_pods)
    is_let_through = has_passed or hold.state is AllocationState.BINDING
    return is_let_through and not is_allocated(state, hold)
