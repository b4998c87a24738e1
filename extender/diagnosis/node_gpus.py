"""Which pods use each GPU of a node, and which GPUs NVLink joins, for `/status/nodes`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from extender.index.allocations import Allocation, AllocationState
from extender.index.node_info import NodeInfo
from extender.kernels.links import NVLINK_SCORE
from extender.model.gpu_health import UnhealthyGpu
from extender.model.gpu_links import GpuLinks, indices_of
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.resources import MILLI

MAX_GPUS_SHOWN = 64
"""A node may offer more, as time-sliced or MPS replicas."""


class GpuUser(NamedTuple):
    """A pod on a GPU, and the fraction of it that the pod has. `held` means not yet bound."""

    pod: Pod
    portion: float
    held: bool


class GpuView(NamedTuple):
    """One GPU of a node. `problem` is empty if it is healthy."""

    users: list[GpuUser]
    shared: bool
    problem: str


def gpu_views(node: Node, node_info: NodeInfo, unhealthy: Iterable[UnhealthyGpu]) -> list[GpuView]:
    number = min(len(node.gpu_devices) or node.gpus, MAX_GPUS_SHOWN)
    users: list[list[GpuUser]] = [[] for _ in range(number)]
    for uid, allocation in node_info.allocations.items():
        if allocation.pod.shape.has_gpus and not allocation.pod.is_holder_pod:
            for gpu in (each for each in indices_of(node_info.devices_of(uid)) if each < number):
                users[gpu].append(_gpu_user(allocation, node))
    shared = sum(each.device for each in node_info.shared.gpus)
    causes = {each.gpu.number: each.cause for each in unhealthy}
    return [
        GpuView(own, bool(shared >> gpu & 1), causes.get(gpu, "")) for gpu, own in enumerate(users)
    ]


def counted_devices(node_info: NodeInfo) -> list[tuple[GpuUser, str, int]]:
    """Return (user, resource, number) for the GPUs whose device is not known, as MIG slices."""
    return [
        (
            GpuUser(allocation.pod, 1, allocation.state is not AllocationState.BOUND),
            each.resource,
            each.number,
        )
        for allocation in node_info.allocations.values()
        for each in allocation.pod.shape.counted_gpus
    ]


@lru_cache(maxsize=256)
def link_groups(topology: GpuLinks) -> list[list[int]]:
    """Return the sets of two or more GPUs that NVLink connects. The cached result is read-only."""
    unseen, groups = list(range(topology.gpus)), []
    while unseen:
        group = [unseen.pop(0)]
        for gpu in group:
            group += [each for each in unseen if topology.pair_scores[gpu][each] >= NVLINK_SCORE]
            unseen = [each for each in unseen if each not in group]
        if len(group) > 1:
            groups.append(sorted(group))
    return groups


def _gpu_user(allocation: Allocation, node: Node) -> GpuUser:
    share, claims = allocation.pod.shape.share, allocation.pod.shape.claims
    portion = share.portion(node.kind.memory_mib) if share else 1
    if claims and claims.other_devices and not allocation.pod.shape.gpus:
        portion = claims.other_milli_on(node.kind.model) / claims.other_devices / MILLI
    return GpuUser(allocation.pod, portion, allocation.state is not AllocationState.BOUND)
