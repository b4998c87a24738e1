"""End the holders of idle cards, and evict the sharers of a lost one."""

from collections.abc import Container

from msgspec.structs import replace

from extender.engine.evict.evictor import EvictionResult, evict
from extender.engine.evict.messages import eviction
from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.shared_gpus import SharedGpu
from extender.model.pod import Pod, PodPhase
from extender.state.actions import DeleteHolderPod, GpuShareAssignment, RecordEvent
from extender.state.state import SchedulerState

_RETRY_SECONDS = 5
_PAUSE_SECONDS = 30


def share_assignments(state: SchedulerState, allocation: Allocation) -> list[GpuShareAssignment]:
    """Return them in the order of their devices."""
    node_info, seats = state.index.node_infos[allocation.node], []
    for gpu in node_info.shared.by_sharer.get(allocation.pod.uid, ()):
        node, index, uuid = node_info.node, gpu.device.bit_length() - 1, ""
        seen = node.observed.get(gpu.holder_pod.pod.key) if node and gpu.holder_pod else None
        if node and seen and seen.gpus == gpu.device != 0:
            uuid = node.gpu_devices[index].uuid
        device = node.device_prefix + uuid if node else uuid
        seats.append(
            GpuShareAssignment(
                index, gpu.name, uuid, device, node_info.kind.memory_mib, not gpu.closed
            )
        )
    return sorted(seats)


def delete_idle_holder_pods(
    state: SchedulerState, node: str, names: Container[str], now: float
) -> set[str]:
    """End those of these holders that nobody sits with. Returns the UIDs of the idle ones."""
    node_info = state.index.node_infos.get(node)
    gpus = node_info.shared.gpus if node_info and state.synced else []
    idle = [
        each.holder_pod for each in gpus if each.name in names and each.holder_pod and each.is_idle
    ]
    for holder_pod in idle:
        if not holder_pod.leaving:
            state.index.put(replace(holder_pod, leaving=True))
            _ask_for_release(state, holder_pod.pod, now)
    return {holder_pod.pod.uid for holder_pod in idle}


def suspend_sharing(state: SchedulerState, name: str, now: float) -> None:
    """No holder's device was reported in time. Keep sharers off until the node speaks again."""
    if (node := state.index.nodes.get(name)) and node.can_share:
        state.sharing_suspended[name] = now + state.config.verb_memory_seconds
        state.index.put_node(replace(node, can_share=False))
        state.review_node(name)


def review_holder_pods(state: SchedulerState, now: float) -> None:
    index = state.index
    # Another Berth, or this one before a restart, may be about to bind a young holder's sharer.
    born_by = state.unix_time(now) - state.config.holder_pod_timeout_seconds
    for node in sorted(index.nodes_to_repair):
        gpus = index.node_infos[node].shared.gpus
        old = {gpu.name for gpu in gpus if gpu.holder_pod and gpu.holder_pod.pod.since <= born_by}
        delete_idle_holder_pods(state, node, old, now)
        for gpu in gpus:
            if gpu.lost_holder_pod or (gpu.holder_pod and gpu.holder_pod.pod.terminating):
                _evict_sharers(state, gpu, now)
    for uid, at in list(state.holder_pod_deletions.items()):
        if at <= now and not _is_awaited(state, state.store.pods[uid]):
            _ask_for_release(state, state.store.pods[uid], now)
    for name in [name for name, until in state.sharing_suspended.items() if until <= now]:
        del state.sharing_suspended[name]
        index.put_node(replace(index.nodes[name], can_share=True))
        state.review_node(name)


def _ask_for_release(state: SchedulerState, holder_pod: Pod, now: float) -> None:
    state.holder_pod_deletions[holder_pod.uid] = now + _RETRY_SECONDS
    state.outbox.append(DeleteHolderPod(holder_pod))


def _is_awaited(state: SchedulerState, holder_pod: Pod) -> bool:
    """A holder that failed stays until the binds that wait for it have found that out."""
    node_info = state.index.node_infos.get(holder_pod.node)
    holds = (
        node_info.holds.values() if node_info and holder_pod.phase is not PodPhase.ACTIVE else ()
    )
    return any(
        holder_pod.name in hold.shared_gpus
        for hold in holds
        if hold.state is AllocationState.BINDING
    )


def _evict_sharers(state: SchedulerState, gpu: SharedGpu, now: float) -> None:
    why = f"{gpu.name} no longer holds its GPU, so kubelet may give that to another pod"
    protections, unix_time = state.evictions.protections, state.unix_time(now)
    for allocation in gpu.sharers if state.evictions.watches_live else ():
        pod = allocation.pod
        staying = (
            allocation.state is AllocationState.BOUND
            and not state.index.allocations[pod.uid].leaving
        )
        if not staying or protections.refused.get(pod.uid, 0) > unix_time:
            continue
        verdict = evict(state, [eviction(pod, "HolderLost", why)], now, together=False)
        if verdict in (EvictionResult.DENIED, EvictionResult.DRY_RUN):
            protections.refused[pod.uid] = unix_time + _PAUSE_SECONDS
        if verdict is EvictionResult.DENIED:
            state.outbox.append(RecordEvent(pod, "HolderLost", f"not evicted, but {why}", pod.uid))
