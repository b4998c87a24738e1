"""The measured and expected load of the nodes that lend capacity to batch pods.

`extender.colocation` writes these columns, and the rules and scores on load read them. Each row has
a pair of values: CPU in millicores, then memory in bytes.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from extender.index.columns import Column
from extender.model.caches import bounded_cache
from extender.model.colocation import FORECAST_WINDOWS, UNDECLARED_BYTES, UNDECLARED_MILLICORES
from extender.model.pod import PodShape
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY

_Rows = NDArray[np.int32] | int

UNBOUNDED = 1 << 60
"""The limit of a node that does not lend, or has no current reading."""
BATCH_USERS, SERVICE_USERS = range(2)
"""The two values of `NodeLoad.replica_users`."""
_LARGEST_POD = 1 << 48
_UNDECLARED = (UNDECLARED_MILLICORES, UNDECLARED_BYTES)


class NodeLoad:
    """The columns of the node table that describe load."""

    def __init__(self, new_column: Callable[..., Column[np.int64]]) -> None:
        def new_pairs(blank: int) -> Column[np.int64]:
            return new_column(blank, np.int64, 2)

        self.size = new_pairs(0)
        """The node's capacity if it lends and has a current reading, and otherwise 0.

        `service`, `overuse`, `lendable` and `hot` mean something only where this is not 0.
        """
        self.service = new_pairs(0)
        """Measured use, less that of batch pods."""
        self.overuse = new_pairs(0)
        """What batch pods use beyond their `expected_use`."""
        self.lendable = new_pairs(UNBOUNDED)
        """What batch pods may use in all. See `lendable_to` for those that run long."""
        self.cpu_peaks = new_column(0, np.int64, 1 + len(FORECAST_WINDOWS))
        """By `Qos.window`: the forecast peak of `service` in millicores, or 0 for no forecast."""
        self.peak_limit = new_column(UNBOUNDED, np.int64)
        """The millicores that batch pods and that peak may come to."""
        self.throttles = new_column(0, np.int64)
        """1 where the agent runs. That limit then applies only to pods that it cannot throttle."""
        self.hot = new_pairs(UNBOUNDED)
        """The load above which latency-critical pods keep off the node."""
        self.arriving = new_pairs(0)
        """The expected use of services that are too new to show in the readings."""
        self.borrowed = new_pairs(0)
        """The expected use of batch pods."""
        self.replica_users = new_pairs(0)
        """Pod counts, on nodes with GPU replicas: batch pods, then pods that exclude those."""

    def beyond_services(self, rows: _Rows) -> NDArray[np.int64]:
        """Return the load that comes on top of the measured service load."""
        arriving, borrowed, overuse = (
            each.values.take(rows, 0) for each in (self.arriving, self.borrowed, self.overuse)
        )
        return np.asarray(arriving + borrowed + overuse)

    def lendable_to(self, shape: PodShape, rows: _Rows) -> NDArray[np.int64]:
        """Return what batch pods may use in all, for as long as a pod of this shape runs."""
        lendable, peaks = (each.values.take(rows, 0) for each in (self.lendable, self.cpu_peaks))
        peak = np.minimum(peaks[..., shape.qos.window], peaks[..., 0])
        cautious = (self.peak_limit.values.take(rows) - peak).clip(0, lendable[..., 0])
        is_throttled = self.throttles.values.take(rows) * can_be_throttled(shape)
        lendable[..., 0] = np.where(is_throttled, lendable[..., 0], cautious)
        return lendable

    def room(self, shape: PodShape, rows: _Rows) -> NDArray[np.int64]:
        """Return what is left for more batch pods of this shape."""
        return np.asarray(self.lendable_to(shape, rows) - self.beyond_services(rows))

    def batch_copies(self, shape: PodShape, rows: NDArray[np.int32]) -> NDArray[np.int64]:
        """Count how many batch pods of this shape each node has room for."""
        copies = (self.room(shape, rows) // expected_use(shape)).clip(0)
        return np.asarray(np.minimum(copies[:, 0], copies[:, 1]))

    def replica_conflicts(self, shape: PodShape, rows: _Rows) -> NDArray[np.bool_]:
        """Mark the nodes where the pod might share a replicated GPU with a class it excludes."""
        users = self.replica_users.values[rows, SERVICE_USERS if shape.qos.batch else BATCH_USERS]
        return np.asarray((users > 0) & bool(shape.has_gpus and shape.qos.excluded_classes))


def can_be_throttled(shape: PodShape) -> bool:
    """Say whether a batch pod is BestEffort to kubelet, which leaves its cgroup to the agent."""
    return not any(amount and name in (CPU, MEMORY) for name, amount in shape.requests)


@bounded_cache(4096)
def expected_use(shape: PodShape) -> NDArray[np.int64]:
    """Return the CPU and memory that a pod is expected to use. Do not change the result."""
    asked, names = dict(shape.requests), ((CPU, BATCH_CPU), (MEMORY, BATCH_MEMORY))
    sizes = (sum(asked.get(name, 0) for name in each) for each in names)
    return np.array(
        [
            min(size or default, _LARGEST_POD)
            for size, default in zip(sizes, _UNDECLARED, strict=True)
        ]
    )
