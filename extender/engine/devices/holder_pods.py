"""Holder pods, each of which keeps one shared GPU out of kubelet's pool.

The binder creates them. This module deletes those that no sharer uses, and evicts the sharers of a
GPU whose holder pod is lost, or must go for an upgrade of the driver.
"""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from extender.engine.evict.causes import DRIVER_UPGRADE, HOLDER_LOST, EvictionCause
from extender.engine.evict.evictor import evict_or_warn
from extender.engine.lifecycle import review_node
from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.shared_gpus import SharedGpu
from extender.index.node_table import AWAITS_DRIVER
from extender.model.pod import Pod, PodPhase
from extender.state.actions import DeleteHolderPod, GpuShareAssignment
from extender.state.state import SchedulerState

_RETRY_SECONDS = 5


def share_assignments(state: SchedulerState, allocation: Allocation) -> list[GpuShareAssignment]:
    """Return a sharer's GPUs, in the order of their devices."""
    node_info, shares = state.index.node_infos[allocation.node], []
    node, memory_mib = node_info.node, node_info.kind.memory_mib
    for gpu in node_info.shared.by_sharer.get(allocation.pod.uid, ()):
        index, uuid = gpu.device.bit_length() - 1, ""
        seen = node.observed.get(gpu.holder_pod.pod.key) if node and gpu.holder_pod else None
        if node and seen and seen.gpus == gpu.device != 0:
            uuid = node.gpu_devices[index].uuid
        device = node.device_prefix + uuid if node else uuid
        shares.append(GpuShareAssignment(index, gpu.name, uuid, device, memory_mib, not gpu.closed))
    return sorted(shares)


def note_holder_pod(state: SchedulerState, pod: Pod, now: float) -> bool:
    """Have a holder pod that has ended deleted. Say whether the pod's deletion is under way."""
    deletions = state.devices.holder_pod_deletions
    if pod.terminating or not pod.is_holder_pod:
        deletions.pop(pod.uid, None)
    elif pod.phase is not PodPhase.ACTIVE:
        deletions.setdefault(pod.uid, now)
    return pod.uid in deletions


def delete_idle_holder_pods(
    state: SchedulerState, node: str, names: Collection[str], now: float
) -> set[str]:
    """Delete those of the named holder pods that have no sharer, and return their UIDs."""
    node_info = state.index.node_infos.get(node) if names and state.synced else None
    gpus = [gpu for gpu in node_info.shared.gpus if gpu.name in names] if node_info else []
    idle = [gpu.holder_pod for gpu in gpus if gpu.holder_pod and gpu.is_idle]
    for holder_pod in idle:
        if not holder_pod.leaving:
            state.index.put(replace(holder_pod, leaving=True))
            _delete(state, holder_pod.pod, now)
    return {holder_pod.pod.uid for holder_pod in idle}


def suspend_sharing(state: SchedulerState, name: str, now: float) -> None:
    """Keep sharers off a node whose agent did not report a holder pod's device in time."""
    if (node := state.index.nodes.get(name)) and node.can_share:
        state.devices.sharing_suspended[name] = now + state.config.verb_memory_seconds
        state.index.put_node(replace(node, can_share=False))
        review_node(state, name)


def review_holder_pods(state: SchedulerState, now: float) -> None:
    index = state.index
    # Another Berth, or this one before a restart, may be about to bind a new holder pod's sharer.
    born_by = state.unix_time(now) - state.config.holder_pod_timeout_seconds
    for node in sorted(index.nodes_to_repair):
        gpus = index.node_infos[node].shared.gpus
        old = {gpu.name for gpu in gpus if gpu.holder_pod and gpu.holder_pod.pod.since <= born_by}
        delete_idle_holder_pods(state, node, old, now)
        for gpu in gpus:
            if gpu.lost_holder_pod or (gpu.holder_pod and gpu.holder_pod.pod.terminating):
                why = f"{gpu.name} no longer holds its GPU, so kubelet may give that to another pod"
                _evict_sharers(state, gpu, HOLDER_LOST, why, now)
    if index.table.any_flags & AWAITS_DRIVER:
        _clear_for_driver_upgrades(state, now)
    for uid in state.devices.holder_pod_deletions.due(now):
        if not _is_awaited(state, state.store.pods[uid]):
            _delete(state, state.store.pods[uid], now)
    for name in state.devices.sharing_suspended.pop_due(now):
        index.put_node(replace(index.nodes[name], can_share=True))
        review_node(state, name)


def _delete(state: SchedulerState, holder_pod: Pod, now: float) -> None:
    state.devices.holder_pod_deletions[holder_pod.uid] = now + _RETRY_SECONDS
    state.outbox.append(DeleteHolderPod(holder_pod))


def _is_awaited(state: SchedulerState, holder_pod: Pod) -> bool:
    """Say whether a holder pod has failed, and a Binding that waits for it has yet to find out."""
    node_info = state.index.node_infos.get(holder_pod.node)
    if node_info is None or holder_pod.phase is PodPhase.ACTIVE:
        return False
    binding = (hold for hold in node_info.holds.values() if hold.state is AllocationState.BINDING)
    return any(holder_pod.name in hold.shared_gpus for hold in binding)


def _clear_for_driver_upgrades(state: SchedulerState, now: float) -> None:
    """Evict the sharers that the GPU Operator overlooks. It waits for their holder pods to go."""
    table, why = state.index.table, "the GPU Operator is upgrading the driver of its node"
    for row in np.flatnonzero(table.flags & AWAITS_DRIVER).tolist():
        for gpu in table.node_infos[row].shared.gpus:
            _evict_sharers(state, gpu, DRIVER_UPGRADE, why, now)


def _evict_sharers(
    state: SchedulerState, gpu: SharedGpu, cause: EvictionCause, why: str, now: float
) -> None:
    for pod in (each.pod for each in gpu.sharers if each.state is AllocationState.BOUND):
        if not state.index.allocations[pod.uid].leaving:
            evict_or_warn(state, cause, pod, why, now)
