"""Compare what the agent sees with what was predicted and promised. The ledger has taken it in."""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.topology_manager import zones_of
from extender.index.node_info import NodeInfo
from extender.model.gpu_links import format_mask, indices_of
from extender.model.node import Node, ObservedDevices
from extender.model.pod import Pod, Strictness
from extender.state.actions import PatchGpuAnnotation, RecordEvent
from extender.state.state import SchedulerState

_AWAITED = "awaited"


def note_node(state: SchedulerState, old: Node | None, node: Node) -> None:
    if node.observed or node.memory_used_mib:
        state.observed.due.setdefault(node.name, 0)
    before = {gpu.uuid: gpu for gpu in old.gpu_devices} if old else {}
    for index, gpu in enumerate(node.gpu_devices):
        was = before.get(gpu.uuid, gpu._replace(error=""))
        if (gpu.error and gpu.error != was.error) or was.offered > gpu.offered:
            message = f"GPU {index} ({gpu.uuid}) is not used: {gpu.unhealthy_reason}"
            state.outbox.append(RecordEvent(node, "UnhealthyGpu", message, series=gpu.uuid))


def note_binding(state: SchedulerState, pod: Pod, now: float, *, predicted: bool) -> None:
    """What is known under the pod's name already may be of an earlier pod, so that can wait."""
    node = state.index.nodes.get(pod.node)
    if node and node.gpu_devices and predicted:
        state.observed.told.setdefault(pod.uid, set()).add(_AWAITED)
    if node and pod.key in node.observed:
        state.observed.due[node.name] = now + state.config.scheduler_lag_seconds


def check_observed_devices(state: SchedulerState, now: float) -> None:
    due, usage = state.observed.due, state.queues.usage
    for name in [name for name, at in due.items() if at <= now]:
        del due[name]
        if node := state.index.nodes.get(name):
            node_info = state.index.node_infos[name]
            for allocation in list(node_info.allocations.values()):
                if allocation.state is AllocationState.BOUND and allocation.stale_observation:
                    state.index.put(replace(allocation, stale_observation=None))
                    state.review_node(name)
                if (
                    allocation.state is AllocationState.BOUND
                    and not allocation.leaving
                    and usage.is_ours(allocation.pod)
                ):
                    _check(state, node_info, node, allocation)


def overrun_of(node: Node, pod: Pod) -> str:
    """Say by how much a sharer exceeds its memory, if it does."""
    share, size = pod.shape.share, node.kind.memory_mib
    used = node.memory_used_mib.get(pod.uid, 0)
    if not (share and size and used > (allowed := share.mebibytes_of(size))):
        return ""
    return (
        f"it uses {used} MiB or more of a GPU, and its share is {allowed} MiB; shares are advisory"
    )


def _check(state: SchedulerState, node_info: NodeInfo, node: Node, allocation: Allocation) -> None:
    pod, seen = allocation.pod, node.observed.get(allocation.pod.key)
    if seen and seen.gpus.bit_count() != pod.shape.gpus:
        seen = None
    if not (seen or pod.shape.share):
        return
    told = state.observed.told.setdefault(pod.uid, set())
    if seen and seen.gpus and allocation.recorded_gpus:
        _score(state, allocation, seen.gpus, told)
    for reason, message in _grievances(node_info, node, allocation, seen):
        if reason not in told:
            told.add(reason)
            state.outbox.append(RecordEvent(pod, reason, message, series=pod.uid))


def _score(state: SchedulerState, allocation: Allocation, gpus: int, told: set[str]) -> None:
    got, expected = format_mask(gpus), format_mask(allocation.recorded_gpus)
    if gpus != allocation.recorded_gpus and got not in told:
        told.add(got)
        state.observed.misses += 1
        message = f"kubelet gave it GPU {got}, and not {expected} as predicted"
        state.outbox.append(RecordEvent(allocation.pod, "GpusCorrected", message, normal=True))
        state.outbox.append(PatchGpuAnnotation(allocation.pod, gpus))
    elif _AWAITED in told:
        state.observed.hits += 1
    told.discard(_AWAITED)


def _grievances(
    node_info: NodeInfo, node: Node, allocation: Allocation, seen: ObservedDevices | None
) -> Iterator[tuple[str, str]]:
    pod, gpus = allocation.pod, node_info.devices_of(allocation.pod.uid)
    if seen and node_info.links_id and node_info.lacks_links(allocation):
        message = f"NVLink is required, but kubelet gave it GPUs {format_mask(gpus)}"
        yield "LinksNotDelivered", f"{message}, which are not connected"
    if seen and node.zones and pod.shape.numa is Strictness.REQUIRED:
        span = zones_of(node.zones, seen.gpus, seen.pinned).bit_count()
        if span > 1:
            yield "NumaNotDelivered", f"one NUMA zone is required, but kubelet gave it {span}"
    if bad := gpus & node.unhealthy_gpus:
        cause = node.gpu_devices[indices_of(bad)[0]].unhealthy_reason
        yield "UnhealthyGpu", f"it has GPU {format_mask(bad)}, which is unhealthy: {cause}"
    if overrun := overrun_of(node, pod):
        yield "ShareExceeded", overrun
