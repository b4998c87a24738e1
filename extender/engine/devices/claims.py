"""Write Berth's choice of cards on a pod's ResourceClaims.

kube-scheduler allocates a claim after /filter, to the first devices that will do. Where other cards
would serve the pod better, /filter refuses it until Berth has allocated the claim itself.

What must hold:
- No device is allocated twice. On one node, Berth and kube-scheduler never allocate at once.
- A pod is bound only once the watch shows its claims allocated on its node.
"""

from extender.engine.lifecycle import renew_plan, wake_members
from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.claims import DraNode
from extender.index.node_info import NodeInfo
from extender.model.pod import Pod
from extender.state.actions import AllocateClaim
from extender.state.devices import ClaimWrite
from extender.state.state import SchedulerState

WRITE_SECONDS = 15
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


def _chosen_keys(state: SchedulerState, node: DraNode, pod: Pod) -> list[str]:
    """Return the keys of the pod's claims that Berth has yet to allocate on this node."""
    if not node.may_allocate(pod.shape) or pod.uid in state.devices.left_to_scheduler:
        return []
    if not (node.chooses_cards(pod.shape) or _first_free_may_fail(state, node, pod)):
        return []
    pairs = zip(pod.claim_keys, node.claims_of(pod.shape), strict=True)
    return [key for key, claim in pairs if claim.may_choose and key not in node.dra.claims]


def _first_free_may_fail(state: SchedulerState, node: DraNode, pod: Pod) -> bool:
    """Say whether kube-scheduler's pick may be what a later pod needs, or has failed before."""
    if node.dra.layout.counters or pod.uid in state.devices.deallocated:
        return True
    holds = state.index.node_infos[node.node.name].holds.values()
    return pod.gang is not None and any(
        hold.pod.shape.claims and hold.pod.shape.claims != pod.shape.claims for hold in holds
    )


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
    for pod in (hold.pod for hold in node_info.planned_holds()):
        predicted = node_info.assignment.claims.predicted.get(pod.uid, {})
        chosen = {key: predicted.get(key, ()) for key in _chosen_keys(state, node, pod)}
        is_ready = all(key and devices and key not in writes for key, devices in chosen.items())
        # A claim keeps its devices for a moment after its pod has gone.
        if is_ready and all(node.has_room_for(devices, key) for key, devices in chosen.items()):
            for key, devices in chosen.items():
                writes[key] = ClaimWrite(node.node.name, now + WRITE_SECONDS, allocates=True)
                named = tuple((each.request, node.dra.names[each.position]) for each in devices)
                state.outbox.append(AllocateClaim(pod, key, node.node.name, named))


def _is_with_scheduler(state: SchedulerState, hold: Allocation) -> bool:
    """Say whether kube-scheduler may have allocated devices to a hold's pod, yet unseen."""
    plan, uid = state.plans.by_member.get(hold.pod.uid), hold.pod.uid
    has_passed = plan is not None and (uid in plan.passed or uid in plan.waiting_pods)
    is_let_through = has_passed or hold.state is AllocationState.BINDING
    return is_let_through and not is_allocated(state, hold)
