"""Counts the pods that are too new to show in any metric.

Without this, a burst of pods would all go to the node with the best reading. The telemetry score
takes a cost off a node for each of its recent pods.
"""

from collections import Counter

from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.index.data_locality import count_row
from extender.model.node import Node


class RecentPods:
    """A listener of the index that keeps `NodeTable.recent_pods`, and finds each policy's pods."""

    def __init__(self, index: Index) -> None:
        self.pods_by_policy: dict[str, Counter[int]] = {}
        """By policy key and row: how many bound pods name the policy."""
        self._index, self._table = index, index.table
        self._rows: dict[str, int] = {}
        self._settled_by = 0.0
        index.listeners.append(self._count)

    def settle(self, unix_time: float) -> None:
        """Stop counting the pods that had started by then."""
        self._settled_by, allocations = unix_time, self._index.allocations
        for uid in [uid for uid in self._rows if not is_recent(allocations[uid], unix_time)]:
            self._table.recent_pods.values[self._rows.pop(uid)] -= 1
            self._table.metric_scores_version += 1

    def _count(self, allocation: Allocation, node: Node | None, sign: int) -> None:
        pod = allocation.pod
        if node is None or not pod.managed or pod.is_holder_pod:
            return
        row = self._index.node_infos[allocation.node].row
        if sign > 0 and is_recent(allocation, self._settled_by):
            self._rows[pod.uid] = row
            self._table.recent_pods.values[row] += 1
        elif self._rows.pop(pod.uid, None) is not None:
            self._table.recent_pods.values[row] -= 1
        if (policy := pod.shape.policy) and allocation.state is AllocationState.BOUND:
            count_row(self.pods_by_policy, policy, row, sign)


def is_recent(allocation: Allocation, settled_by: float) -> bool:
    """Say whether the pod is about to start, or has started since that Unix time."""
    if allocation.state is AllocationState.BOUND:
        return allocation.pod.since > settled_by
    return not allocation.is_placeholder
