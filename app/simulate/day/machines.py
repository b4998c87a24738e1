"""What is really on each node, whichever scheduler put it there."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from app.simulate.device_plugin import preferred_allocation
from extender.model.constraints import NodeConstraints
from extender.model.gpu_links import indices_of, mask_of
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, GPU, MEMORY, PODS, Amounts
from extender.placement.node_affinity import mismatch

Ints = NDArray[np.int64]
OWN, LENT = slice(0, 2), slice(2, 4)
"""The columns of CPU and memory."""


class Machines:
    """The capacity, free amounts and pods of every node, by row."""

    def __init__(self, nodes: Sequence[Node], pods: Iterable[Pod]) -> None:
        asked = sorted({name for pod in pods for name, _ in pod.shape.requests})
        self.columns = list(
            dict.fromkeys([CPU, MEMORY, BATCH_CPU, BATCH_MEMORY, GPU, PODS, *asked])
        )
        self.nodes, self.rows = nodes, {node.name: row for row, node in enumerate(nodes)}
        self.capacity = np.array(
            [[node.allocatable.get(name, 0) for name in self.columns] for node in nodes], np.int64
        )
        self.free = self.capacity.copy()
        self.pods: list[dict[str, Pod]] = [{} for _ in nodes]
        self.used_by_priority: dict[int, Ints] = defaultdict(lambda: np.zeros_like(self.capacity))
        self.vector = cache(self._vector)
        self.accepted = cache(self._accepted)
        self._free_gpus = [node.offered_gpus for node in nodes]
        self._allocation = cache(preferred_allocation)

    def fitting(self, pod: Pod, free: Ints | None = None) -> NDArray[np.intp]:
        """Return the rows that have room for a pod, and that it selects and tolerates."""
        need = self.vector(pod.shape.requests)
        roomy = (((self.free if free is None else free) >= need) | (need == 0)).all(axis=1)
        return np.flatnonzero(roomy & self.accepted(pod.shape.constraints))

    def pick_gpus(self, pod: Pod, row: int) -> int:
        """Pick a pod's GPUs as kubelet and the device plugin would."""
        free = tuple(indices_of(self._free_gpus[row]))
        if not pod.shape.gpus:
            return 0
        if pod.recorded_gpus and not pod.recorded_gpus & ~self._free_gpus[row]:
            return pod.recorded_gpus
        count = min(pod.shape.gpus, len(free))
        return mask_of(self._allocation(self.nodes[row].gpu_links, free, count))

    def add(self, pod: Pod) -> None:
        self.pods[self.rows[pod.node]][pod.uid] = pod
        self._count(pod, +1)

    def remove(self, pod: Pod) -> None:
        self._count(self.pods[self.rows[pod.node]].pop(pod.uid), -1)

    def lend(self, row: int, amounts: Sequence[int]) -> None:
        self.free[row, LENT] += amounts - self.capacity[row, LENT]
        self.capacity[row, LENT] = amounts

    def _count(self, pod: Pod, sign: int) -> None:
        row, need = self.rows[pod.node], sign * self.vector(pod.shape.requests)
        self.free[row] -= need
        self.used_by_priority[pod.stated_priority][row] += need
        if pod.shape.gpus:
            self._free_gpus[row] ^= pod.recorded_gpus

    def _vector(self, requests: Amounts) -> Ints:
        asked = dict(requests)
        return np.array([asked.get(name, 0) for name in self.columns], np.int64)

    def _accepted(self, constraints: NodeConstraints) -> NDArray[np.bool_]:
        return np.array([mismatch(constraints, node) is None for node in self.nodes])
