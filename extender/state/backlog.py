"""The waiting pods that kube-scheduler can see, and how many more it may be shown.

kube-scheduler tries every unschedulable pod again whenever a pod ends, and the one that Berth has
chosen waits behind them. An autoscaler, however, adds nodes only for the pods that it sees.
"""

from collections import Counter, deque
from collections.abc import Hashable, Set

_PER_KIND = 8
_PER_NEW_NODE = 16
"""Twice what a node of 8 GPUs takes, so that an autoscaler adds more in each round."""
_NEW_NODE_SECONDS = 900


class Backlog:
    """Berth's pending pods that have no scheduling gate, by kind: those of one kind fit alike."""

    def __init__(self, size: float, held: Set[str]) -> None:
        """`held` is a view of the UIDs that have holds. Those pods do not count."""
        self._size, self._held = size, held
        self._kinds: dict[str, Hashable] = {}
        self._counts = Counter[Hashable]()
        self._new_nodes = deque[float]()
        """When each node joined while the backlog was full, oldest first."""

    @property
    def waiting(self) -> int:
        return len(self._kinds) - len(self._kinds.keys() & self._held)

    def put(self, uid: str, kind: Hashable) -> None:
        self.remove(uid)
        self._kinds[uid] = kind
        self._counts[kind] += 1

    def remove(self, uid: str) -> None:
        if (kind := self._kinds.pop(uid, None)) is not None:
            self._counts[kind] -= 1
            if not self._counts[kind]:
                del self._counts[kind]

    def admits(self, kind: Hashable, now: float) -> bool:
        """Say whether one more pod of a kind may be shown. Some of each kind always are."""
        if len(self._kinds) < self._size:
            return True
        while self._new_nodes and self._new_nodes[0] < now - _NEW_NODE_SECONDS:
            self._new_nodes.popleft()
        held = [self._kinds[uid] for uid in self._kinds.keys() & self._held]
        allowed = _PER_KIND + _PER_NEW_NODE * len(self._new_nodes)
        alike = self._counts[kind] - held.count(kind)
        return len(self._kinds) - len(held) < self._size or alike < allowed

    def node_joined(self, now: float) -> None:
        if len(self._kinds) >= self._size:
            self._new_nodes.append(now)

    def node_left(self) -> None:
        """A node that only replaces another is no sign that an autoscaler is adding any."""
        if self._new_nodes:
            self._new_nodes.pop()
