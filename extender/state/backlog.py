"""The waiting pods that kube-scheduler can see, and how many more it may be shown.

kube-scheduler tries every unschedulable pod again whenever a pod ends, and the one that Berth has
chosen waits behind them. An autoscaler, however, adds nodes only for the pods that it sees.
"""

from collections import Counter, deque
from collections.abc import Hashable

from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.model.node import Node

_PER_KIND = 8
_PER_NEW_NODE = 16
"""Twice what a node of 8 GPUs takes, so that an autoscaler adds more in each round."""
_NEW_NODE_SECONDS = 900


class Backlog:
    """Berth's pending pods that have no scheduling gate, by kind: those of one kind fit alike."""

    def __init__(self, size: float, index: Index) -> None:
        self._size, self._holds = size, index.holds
        self._kinds: dict[str, Hashable] = {}
        self._waiting = Counter[Hashable]()
        """By kind: those that have no hold."""
        self.waiting = 0
        self._new_nodes = deque[float]()
        """When each node joined while the backlog was full, oldest first."""
        index.listeners.append(self._follow_hold)

    def put(self, uid: str, kind: Hashable) -> None:
        self.remove(uid)
        self._kinds[uid] = kind
        if uid not in self._holds:
            self._count(kind, +1)

    def remove(self, uid: str) -> None:
        if (kind := self._kinds.pop(uid, None)) is not None and uid not in self._holds:
            self._count(kind, -1)

    def admits(self, kind: Hashable, now: float) -> bool:
        """Say whether one more pod of a kind may be shown. Some of each kind always are."""
        while self._new_nodes and self._new_nodes[0] < now - _NEW_NODE_SECONDS:
            self._new_nodes.popleft()
        allowed = _PER_KIND + _PER_NEW_NODE * len(self._new_nodes)
        return self.waiting < self._size or self._waiting[kind] < allowed

    def node_joined(self, now: float) -> None:
        if len(self._kinds) >= self._size:
            self._new_nodes.append(now)

    def node_left(self) -> None:
        """A node that only replaces another is no sign that an autoscaler is adding any."""
        if self._new_nodes:
            self._new_nodes.pop()

    def _follow_hold(self, allocation: Allocation, _: Node | None, sign: int) -> None:
        if allocation.state is not AllocationState.BOUND and allocation.pod.uid in self._kinds:
            self._count(self._kinds[allocation.pod.uid], -sign)

    def _count(self, kind: Hashable, change: int) -> None:
        self.waiting += change
        self._waiting[kind] += change
        if not self._waiting[kind]:
            del self._waiting[kind]
