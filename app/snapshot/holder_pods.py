"""Holders for a snapshot, which has no kubelet to run them and may have been written by hand."""

from msgspec.structs import replace

from app.dialects.decoding.objects import PodObject
from app.dialects.gpus.fractions import read_share
from extender.engine import events
from extender.index.allocations import AllocationState
from extender.model.gpu_links import indices_of
from extender.model.gpus import HOLDER_POD_PREFIX
from extender.model.pod import HOLDER_POD_SHAPE, Pod, PodPhase
from extender.state.state import SchedulerState


def assign_unrecorded_share(state: SchedulerState, source: PodObject, pod: Pod) -> Pod:
    """Give cards to a bound pod of Berth's that asks for a share and records no holders."""
    unrecorded = pod.node and pod.phase is PodPhase.ACTIVE and not pod.shape.has_gpus
    share = read_share(source, [], has_gpus=False) if unrecorded else None
    if share is None or pod.node not in state.index.nodes:
        return pod
    pod_with_share = replace(pod, shape=replace(pod.shape, share=share), managed=True)
    if not state.queues.usage.is_ours(pod_with_share):
        return pod
    if pod.recorded_gpus.bit_count() == share.gpu_count:
        names = [
            f"{HOLDER_POD_PREFIX}{pod.node}-{index}" for index in indices_of(pod.recorded_gpus)
        ]
    else:
        names = list(
            state.index.new_hold(pod_with_share, pod.node, AllocationState.PLANNED).shared_gpus
        )
    return replace(pod_with_share, holder_pod_names=tuple(names))


def add_holder_pods(state: SchedulerState, pod: Pod, namespace: str, now: float) -> None:
    """Make up those that a sharer names and its node lacks. Call this before putting the sharer."""
    node_info = state.index.node_infos.get(pod.node)
    present = {gpu.name for gpu in node_info.shared.gpus if gpu.holder_pod} if node_info else set()
    for name in pod.holder_pod_names if pod.phase is PodPhase.ACTIVE else ():
        if name not in present:
            holder_pod = Pod(
                name, namespace, name, HOLDER_POD_SHAPE, node=pod.node, is_holder_pod=True
            )
            events.put_pod(state, holder_pod, now)
