"""Counts shares against their namespace's ResourceQuota for GPUs, which cannot see them.

The API server admits a pod with whole GPUs whatever shares there are, and a sharer in any case. So
both kinds wait here, but only where there are shares. Only bound pods and holds count: a pod that
merely waits might keep out the very pods that it waits for. Amounts are in millionths of a GPU.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.model.gpus import DEFAULT_GPU_MEBIBYTES, MILLION, gpu_units
from extender.model.node import Node
from extender.model.pod import Pod, PodShape
from extender.model.refusal import PodRefusal, Refusal
from extender.model.resource_quota import QuotaItem, QuotaScopes, ResourceQuota


class _Use(NamedTuple):
    """What the pods that are summed together have in common."""

    scopes: QuotaScopes
    is_share: bool
    is_placeholder: bool


class GpuQuotas:
    """The GPUs of each namespace's bound pods and holds, which follow the index in trials too."""

    def __init__(self, index: Index, quotas: Mapping[str, Mapping[str, ResourceQuota]]) -> None:
        """`quotas` are by namespace and UID, and their owner keeps them current."""
        self._index, self._quotas = index, quotas
        self._used: dict[str, dict[_Use, int]] = {}
        self._is_counting = False

    def refusal(
        self, pods: Sequence[Pod], sizes_for: Callable[[PodShape], Iterable[int]]
    ) -> PodRefusal | None:
        """Name a quota that these pods would exceed together. Their own holds count only once.

        `sizes_for` gives the memory of the GPUs that a shape might get.
        """
        if not self._quotas:
            return None
        for namespace in sorted(self._quotas.keys() & {pod.namespace for pod in pods}):
            own = [pod for pod in pods if pod.namespace == namespace and _is_counted(pod.shape)]
            for quota in self._quotas[namespace].values():
                item = quota.gpus
                counted = [pod for pod in own if quota.applies_to(pod.quota_scopes)]
                if item and counted and (found := self._exceeded(quota, item, counted, sizes_for)):
                    return found
        return None

    def _exceeded(
        self,
        quota: ResourceQuota,
        item: QuotaItem,
        pods: Sequence[Pod],
        sizes_for: Callable[[PodShape], Iterable[int]],
    ) -> PodRefusal | None:
        self._start_counting()
        index, used = self._index, Counter(self._used.get(quota.namespace, {}))
        need, unplaced = 0, Counter[PodShape]()
        for pod in pods:
            hold = index.holds.get(pod.uid)
            node = index.nodes.get(hold.node) if hold else None
            if hold:
                used[_use_of(hold)] -= _charge_of(hold, node)
            if hold and node:
                need += _charge_of(hold, node)
            else:
                unplaced[pod.shape] += 1
        # A moved pod counts twice until it has gone. That must not cost another pod its hold.
        amounts = [
            (use.is_share, amount)
            for use, amount in used.items()
            if quota.applies_to(use.scopes) and (unplaced or not use.is_placeholder)
        ]
        shares = sum(amount for is_share, amount in amounts if is_share)
        whole = sum(amount for is_share, amount in amounts if not is_share)
        if not (shares or any(pod.shape.share for pod in pods)):
            return None
        for shape, number in unplaced.items():
            # Memory is charged at the smallest GPU that it might get, where it costs the most.
            sizes = sizes_for(shape) if shape.share and shape.share.mebibytes else ()
            need += number * _charge(shape, min(sizes, default=DEFAULT_GPU_MEBIBYTES))
        if whole + shares + need <= (hard := item.used + item.left) * MILLION:
            return None
        return PodRefusal(
            Refusal.OVER_RESOURCE_QUOTA,
            f"{item.key} of {quota.namespace}/{quota.name}, which shares count towards",
            f"it needs {need / MILLION:g}; of {hard}, whole GPUs take {whole // MILLION}"
            f" and shares {shares / MILLION:g}",
        )

    def _start_counting(self) -> None:
        """Follow the index from when a quota first matters, as most clusters have none for GPUs."""
        if not self._is_counting:
            self._is_counting = True
            for allocation in self._index.allocations.values():
                self._count(allocation, self._index.nodes.get(allocation.node), +1)
            self._index.listeners.append(self._count)

    def _count(self, allocation: Allocation, node: Node | None, sign: int) -> None:
        pod = allocation.pod
        if not _is_counted(pod.shape):
            return
        used, use = self._used.setdefault(pod.namespace, {}), _use_of(allocation)
        if total := used.pop(use, 0) + sign * _charge_of(allocation, node):
            used[use] = total
        elif not used:
            del self._used[pod.namespace]


def _is_counted(shape: PodShape) -> bool:
    """Say whether a pod has what the quota is for. Claims have quotas of their own."""
    return bool(shape.share or (shape.gpus_per_container and shape.requested_gpus))


def _use_of(allocation: Allocation) -> _Use:
    pod = allocation.pod
    return _Use(pod.quota_scopes, pod.shape.share is not None, allocation.is_placeholder)


def _charge_of(allocation: Allocation, node: Node | None) -> int:
    """Return what an allocation counts for. Room that is only being collected is not in use."""
    if allocation.abandoned or allocation.state is AllocationState.COLLECTING:
        return 0
    return _charge(allocation.pod.shape, node.kind.memory_mib if node else DEFAULT_GPU_MEBIBYTES)


def _charge(shape: PodShape, memory_mib: int) -> int:
    if share := shape.share:
        return share.gpu_count * (share.units(memory_mib) * MILLION // gpu_units(memory_mib))
    return shape.requested_gpus * MILLION
