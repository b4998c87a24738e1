"""Berth's running pods as an array, so that a search for victims need not visit each one.

It listens to the index, so it follows trials too: a pod that a scenario has removed is not in it.
`candidates.py` and `prechecks.py` read it. Holder pods are in it only while they are leaving.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.index.node_table import grown
from extender.kernels.queue_usage import BASIC_RESOURCES, GPUS
from extender.model.node import Node
from extender.model.pod import PlacementStrategy, Pod
from extender.queues.usage import QueueUsage

ROW, QUEUE, PRIORITY, SINCE, DEADLINE, RUNTIME, RECOVERY = range(
    BASIC_RESOURCES, BASIC_RESOURCES + 7
)
GANG, MINIMUM, INDEX, TRAITS = range(RECOVERY + 1, RECOVERY + 5)
"""A pod's columns, after its basic resources as queues are charged for them."""
PRESENT, LEAVING, NON_PREEMPTIBLE, MOVABLE, LONG_RUNNING = (1 << bit for bit in range(5))
"""The bits of `TRAITS`. A free slot has none."""

_LARGEST = 1 << 33


class RunningPods:
    """A row of `facts` for each running pod. A row's number is its *slot*."""

    def __init__(self, index: Index, usage: QueueUsage) -> None:
        self.facts = np.zeros((0, TRAITS + 1), np.int64)
        """By slot. A slot is good until the next change to the index."""
        self.allocations: dict[int, Allocation] = {}
        self.ready = Counter[str]()
        """By service: its replicas that are ready, and not leaving."""
        self._index = index
        self._usage = usage
        self._slots: dict[str, int] = {}
        self._free_slots: list[int] = []
        index.listeners.append(self._count)

    def has_trait(self, trait: int) -> NDArray[np.bool_]:
        return np.asarray(self.facts[:, TRAITS] & trait != 0)

    def with_gpus(self) -> NDArray[np.bool_]:
        return np.asarray(self.has_trait(PRESENT) & (self.facts[:, GPUS] > 0))

    def preemptible(self, in_a_queue: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark the pods that may be victims. Only one in a queue can be non-preemptible."""
        return self.has_trait(PRESENT) & ~(in_a_queue & self.has_trait(NON_PREEMPTIBLE))

    def overruns(self, unix_time: float) -> NDArray[np.bool_]:
        """Mark the pods that are past their stated run time, and not leaving yet."""
        runtime = self.facts[:, RUNTIME]
        is_past = (runtime > 0) & (self.facts[:, SINCE] + runtime <= unix_time)
        return np.asarray(is_past & (self.facts[:, TRAITS] & (PRESENT | LEAVING) == PRESENT))

    def slots_of(self, uids: Iterable[str]) -> list[int]:
        return [self._slots[uid] for uid in uids if uid in self._slots]

    def _count(self, allocation: Allocation, node: Node | None, sign: int) -> None:
        pod = allocation.pod
        if allocation.state is not AllocationState.BOUND or node is None:
            return
        if pod.ready and (rollout := pod.traits.rollout) and not allocation.leaving:
            self.ready[rollout] += sign
            if not self.ready[rollout]:
                del self.ready[rollout]
        if not (allocation.leaving if pod.is_holder_pod else self._usage.is_ours(pod)):
            return
        if sign > 0:
            self._add(allocation, node)
        else:
            slot = self._slots.pop(pod.uid)
            del self.allocations[slot]
            self.facts[slot, TRAITS] = 0
            self._free_slots.append(slot)

    def _add(self, allocation: Allocation, node: Node) -> None:
        if not self._free_slots:
            size = len(self.facts)
            self.facts = grown(self.facts, max(size // 2, 16), 0)
            self._free_slots = list(reversed(range(size, len(self.facts))))
        pod, gang = allocation.pod, allocation.pod.gang
        slot = self._slots[pod.uid] = self._free_slots.pop()
        charge = self._usage.charge(pod.shape, node.kind)
        self.allocations[slot] = allocation
        self.facts[slot] = (
            *[charge.get(resource, 0) for resource in range(BASIC_RESOURCES)],
            self._index.node_infos[allocation.node].row,
            self._usage.row(pod.traits.queue),
            max(min(pod.priority, _LARGEST), -_LARGEST),
            pod.since,
            min(pod.traits.deadline_seconds, _LARGEST),
            min(pod.traits.runtime_seconds, _LARGEST) if pod.since else 0,
            pod.traits.if_evicted.recovery,
            *((hash(gang.key), gang.size, gang.start_order[1]) if gang else (0, 0, 0)),
            _trait_bits(allocation),
        )


def is_movable(pod: Pod) -> bool:
    """Say whether consolidation may move such a pod at all."""
    packed = pod.shape.placement is PlacementStrategy.PACK
    return pod.traits.movable and packed and not pod.declines_preemption


def _trait_bits(allocation: Allocation) -> int:
    pod, bits = allocation.pod, PRESENT
    if allocation.leaving:
        bits |= LEAVING
    if pod.declines_preemption and not pod.is_reclaimable:
        bits |= NON_PREEMPTIBLE
    if is_movable(pod):
        bits |= MOVABLE
    if pod.traits.long_running:
        bits |= LONG_RUNNING
    return bits
