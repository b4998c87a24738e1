"""Compare the devices that the node agent observes with those that Berth predicted and promised.

The index already uses the observed ones. This module counts the predictions, corrects the pods'
annotations, and writes an Event for each promise that was not kept.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.engine.lifecycle import review_node
from extender.engine.ownership import comes_through_berth
from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.topology_manager import zones_of
from extender.index.node_info import NodeInfo
from extender.model.gpu_links import format_mask, indices_of
from extender.model.node import Node, ObservedDevices
from extender.model.pod import Pod, Strictness
from extender.state.actions import PatchGpuAnnotation, RecordEvent
from extender.state.state import SchedulerState


def note_node_report(state: SchedulerState, old: Node | None, node: Node) -> None:
    if node.observed or node.memory_used_mib:
        state.devices.checks.setdefault(node.name, 0)
    before = {gpu.uuid: gpu for gpu in old.gpu_devices} if old else {}
    for index, gpu in enumerate(node.gpu_devices):
        was = before.get(gpu.uuid, gpu._replace(error=""))
        is_news = (gpu.error and gpu.error != was.error) or was.offered > gpu.offered
        if is_news and gpu.unhealthy_reason:
            message = f"GPU {index} ({gpu.uuid}) is not used: {gpu.unhealthy_reason}"
            state.warn(node, "UnhealthyGpu", message, series=gpu.uuid)


def note_binding(state: SchedulerState, pod: Pod, now: float, *, predicted: bool) -> None:
    state.devices.claimants.discard(pod.uid)
    if pod.extended_claim and comes_through_berth(state, pod):
        state.devices.allocates_plain_requests = True
    node = state.index.nodes.get(pod.node)
    if node and node.gpu_devices and predicted:
        state.devices.unverified.add(pod.uid)
    if node and pod.key in node.observed:
        # What the report has under this name may be of an earlier pod, so the check waits.
        state.devices.checks[node.name] = now + state.config.scheduler_lag_seconds


def check_observed_devices(state: SchedulerState, now: float) -> None:
    for node in filter(None, map(state.index.nodes.get, state.devices.checks.pop_due(now))):
        node_info = state.index.node_infos[node.name]
        for each in [a for a in node_info.allocations.values() if a.state is AllocationState.BOUND]:
            if each.stale_observation:
                state.index.put(replace(each, stale_observation=None))
                review_node(state, node.name)
            if not each.leaving and comes_through_berth(state, each.pod):
                _check(state, node_info, node, each)


def excess_of(node: Node, pod: Pod) -> str:
    """Return a message if a sharer uses more GPU memory than its share."""
    share, size = pod.shape.share, node.kind.memory_mib
    used = node.memory_used_mib.get(pod.uid, 0)
    if not (share and size and used > (allowed := share.mebibytes_of(size))):
        return ""
    use = f"it uses {used} MiB or more of a GPU"
    return f"{use}, and its share is {allowed} MiB"


def _check(state: SchedulerState, node_info: NodeInfo, node: Node, allocation: Allocation) -> None:
    pod, seen = allocation.pod, node.observed.get(allocation.pod.key)
    if seen and seen.gpus.bit_count() != pod.shape.gpus:
        seen = None
    if not (seen or pod.shape.share):
        return
    reported = state.devices.reported.setdefault(pod.uid, set())
    if seen and seen.gpus and allocation.recorded_gpus:
        _verify(state, allocation, seen.gpus, reported)
    for reason, message in _mismatches(node_info, node, allocation, seen):
        if reason not in reported:
            reported.add(reason)
            state.warn(pod, reason, message, series=pod.uid)


def _verify(state: SchedulerState, allocation: Allocation, gpus: int, reported: set[str]) -> None:
    pod, got, expected = allocation.pod, format_mask(gpus), format_mask(allocation.recorded_gpus)
    if gpus != allocation.recorded_gpus and got not in reported:
        reported.add(got)
        state.devices.misses += 1
        message = f"kubelet gave it GPU {got}, and not {expected} as predicted"
        state.outbox.append(RecordEvent(pod, "GpusCorrected", message, normal=True))
        state.outbox.append(PatchGpuAnnotation(pod, gpus))
    elif pod.uid in state.devices.unverified:
        state.devices.hits += 1
    state.devices.unverified.discard(pod.uid)


def _mismatches(
    node_info: NodeInfo, node: Node, allocation: Allocation, seen: ObservedDevices | None
) -> Iterator[tuple[str, str]]:
    """Yield the reason and message of an Event for each promise that was not kept."""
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
    if excess := excess_of(node, pod):
        yield "ShareExceeded", excess
