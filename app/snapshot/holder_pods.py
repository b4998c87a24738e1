"""Made-up holder pods, for a snapshot, which has no kubelet and may be written by hand."""

from msgspec.structs import replace

from app.dialects.decoding.objects import PodObject
from app.dialects.gpus.fractions import read_share
from extender.model.gpu_links import indices_of
from extender.model.gpus import HOLDER_POD_PREFIX
from extender.model.pod import HOLDER_POD_SHAPE, Pod, PodPhase
from extender.scheduler import Scheduler


def assign_unrecorded_share(scheduler: Scheduler, source: PodObject, pod: Pod) -> Pod:
    """Choose shared GPUs for a bound pod of Berth's that asks for a share and records none.

    A pod that was written by hand is taken to be wired.
    """
    if pod.gpu_env_error and not pod.created:
        pod = replace(pod, gpu_env_error="", shape=replace(pod.shape, can_be_limited=True))
    unrecorded = pod.node and pod.phase is PodPhase.ACTIVE and not pod.shape.has_gpus
    share = read_share(source, [], has_gpus=False) if unrecorded else None
    if share is None or pod.node not in scheduler.nodes.by_name:
        return pod
    shape = replace(pod.shape, share=share, share_namespace=pod.namespace)
    pod_with_share = replace(pod, shape=shape, managed=True)
    if not scheduler.pods.comes_through_berth(pod_with_share):
        return pod
    if pod.recorded_gpus.bit_count() == share.gpu_count:
        names = [
            f"{HOLDER_POD_PREFIX}{pod.node}-{index}" for index in indices_of(pod.recorded_gpus)
        ]
    else:
        names = list(scheduler.nodes.holder_pods_for(pod_with_share, pod.node))
    return replace(pod_with_share, holder_pod_names=tuple(names))


def add_holder_pods(scheduler: Scheduler, pod: Pod, namespace: str, now: float) -> None:
    """Make up the holder pods that a pod names and its node lacks. Call this before putting it."""
    present = scheduler.nodes.holder_pods_on(pod.node)
    for name in pod.holder_pod_names if pod.phase is PodPhase.ACTIVE else ():
        if name not in present:
            holder_pod = Pod(
                name, namespace, name, HOLDER_POD_SHAPE, node=pod.node, is_holder_pod=True
            )
            scheduler.put_pod(holder_pod, now)
