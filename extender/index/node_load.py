"""How loaded the nodes that lend are, as the rules and scores read it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from extender.index.columns import Column
from extender.model.caches import bounded_cache
from extender.model.pod import PodShape
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY

_Rows = NDArray[np.int32] | int

UNBOUNDED = 1 << 60
_LARGEST_POD = 1 << 48
_UNDECLARED = (250, 200 << 20)
"""What a pod that requests nothing is taken to use, as by Koordinator."""


class NodeLoad:
    """Each row has a pair: millicores and bytes."""

    def __init__(self, new_pairs: Callable[[int], Column[np.int64]]) -> None:
        self.size = new_pairs(0)
        """0 unless the node lends and has a current reading. The next four count only then."""
        self.service = new_pairs(0)
        """Measured, less what batch pods use."""
        self.overuse = new_pairs(0)
        """What batch pods use beyond their footprints."""
        self.lendable = new_pairs(UNBOUNDED)
        self.hot = new_pairs(UNBOUNDED)
        self.arriving = new_pairs(0)
        """The footprints of services that are too new to show in the readings."""
        self.borrowed = new_pairs(0)
        """The footprints of batch pods."""
        self.replica_users = new_pairs(0)
        """Not amounts: how many batch pods, and how many that shun them, have replicas of GPUs."""

    def beyond_services(self, rows: _Rows) -> NDArray[np.int64]:
        """Return what must be added to the measured service load."""
        arriving, borrowed, overuse = (
            each.values.take(rows, 0) for each in (self.arriving, self.borrowed, self.overuse)
        )
        return np.asarray(arriving + borrowed + overuse)

    def room(self, rows: _Rows) -> NDArray[np.int64]:
        """Return what is left for more batch pods."""
        return np.asarray(self.lendable.values.take(rows, 0) - self.beyond_services(rows))

    def batch_copies(self, shape: PodShape, rows: NDArray[np.int32]) -> NDArray[np.int64]:
        copies = (self.room(rows) // expected_use(shape)).clip(0)
        return np.asarray(np.minimum(copies[:, 0], copies[:, 1]))

    def replica_conflicts(self, shape: PodShape, rows: _Rows) -> NDArray[np.bool_]:
        """Say where a pod might get a replica of the same GPU as one that it must keep from."""
        users = self.replica_users.values[rows, int(shape.qos.batch)]
        return np.asarray((users > 0) & bool(shape.has_gpus and shape.qos.excluded_classes))


@bounded_cache(4096)
def expected_use(shape: PodShape) -> NDArray[np.int64]:
    """Return what a pod is expected to use. Do not change the result."""
    asked, names = dict(shape.requests), ((CPU, BATCH_CPU), (MEMORY, BATCH_MEMORY))
    sizes = (sum(asked.get(name, 0) for name in each) for each in names)
    return np.array(
        [min(size or usual, _LARGEST_POD) for size, usual in zip(sizes, _UNDECLARED, strict=True)]
    )
