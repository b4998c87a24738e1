"""What co-location needs to know of the pods on each node, kept current as allocations change."""

import numpy as np

from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.index.node_load import BATCH_USERS, SERVICE_USERS, can_be_throttled, expected_use
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.resources import CPU
from extender.telemetry.readings import Floats
from extender.telemetry.recent_pods import is_recent


def placed_key(pod: Pod) -> str:
    """Return the key under which a pod's series is found. Metrics give no UIDs."""
    return f"{pod.node}/{pod.namespace}/{pod.name}"


class NodePods:
    """A listener of the index that sums pods' expected use into `NodeTable.load`.

    Every scheduler's pods count, since all of them load the node.
    """

    def __init__(self, index: Index) -> None:
        self.batch_pods: dict[str, Allocation] = {}
        """The bound batch pods, by `placed_key`."""
        self.exclusive_cpu = index.table.new_column(0, np.int64)
        self.agents, self.services = (index.table.new_column(0, np.int64) for _ in range(2))
        """How many bound pods throttle batch pods, and how many are services but no daemons."""
        self.unthrottled = index.table.new_column(0, np.int64)
        """How many bound batch pods the agent cannot throttle."""
        self.starting_memory = index.table.new_column(0, np.int64)
        """The part of the arriving services' memory whose pods are bound."""
        self._index, self._load = index, index.table.load
        self._recent_rows: dict[str, int] = {}
        self.settled_by = index.table.new_column(0, np.float64)
        """In Unix time: pods that had started by then show in the node's readings."""

    def settle(self, unix_times: Floats) -> None:
        """Stop counting as arriving the pods that had started by their row's time.

        The caller must `touch` the rows.
        """
        self.settled_by.values = unix_times
        allocations, times = self._index.allocations, unix_times.tolist()
        for uid, row in list(self._recent_rows.items()):
            if not is_recent(allocations[uid], times[row]):
                del self._recent_rows[uid]
                self._count_arriving(allocations[uid], row, -1)

    def count(self, allocation: Allocation, node: Node | None, sign: int) -> None:
        pod, load = allocation.pod, self._load
        if node is None or pod.is_holder_pod:
            return
        row, shape = self._index.node_infos[allocation.node].row, pod.shape
        if node.has_replicas and shape.has_gpus and shape.qos.class_bit:
            users = BATCH_USERS if shape.qos.batch else SERVICE_USERS
            load.replica_users.values[row, users] += sign
        if shape.qos.batch:
            load.borrowed.values[row] += sign * expected_use(shape)
            is_bound = allocation.state is AllocationState.BOUND
            self.unthrottled.values[row] += sign * (is_bound and not can_be_throttled(shape))
            if is_bound and sign > 0:
                self.batch_pods[placed_key(pod)] = allocation
            elif self.batch_pods.get(placed_key(pod)) is allocation:
                del self.batch_pods[placed_key(pod)]
            return
        if shape.qos.exclusive and CPU in dict(shape.requests):
            self.exclusive_cpu.values[row] += sign * expected_use(shape)[0]
        if allocation.state is AllocationState.BOUND:
            self.agents.values[row] += sign * shape.qos.throttles
            self.services.values[row] += sign * (not pod.traits.per_node)
        if sign > 0 and is_recent(allocation, self.settled_by.values[row]):
            self._recent_rows[pod.uid] = row
            self._count_arriving(allocation, row, +1)
        elif self._recent_rows.pop(pod.uid, None) is not None:
            self._count_arriving(allocation, row, -1)

    def _count_arriving(self, allocation: Allocation, row: int, sign: int) -> None:
        use = sign * expected_use(allocation.pod.shape)
        self._load.arriving.values[row] += use
        if allocation.state is AllocationState.BOUND:
            self.starting_memory.values[row] += use[1]
