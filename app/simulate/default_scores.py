"""A model of the two scores by which kube-scheduler's default profile weighs resources."""

import numpy as np
from numpy.typing import NDArray

_Pairs = NDArray[np.int64]


def default_scores(capacity: _Pairs, requested: _Pairs) -> NDArray[np.int64]:
    """Return `LeastAllocated` plus `BalancedAllocation`, of CPU and memory. Neither counts GPUs.

    Each row is a node, and `requested` includes the pod.
    """
    capacity = capacity.clip(1)
    spare = (capacity - requested).clip(0) * 100 // capacity
    shares = (requested / capacity).clip(max=1)
    balance = (1 - np.abs(shares[:, 0] - shares[:, 1]) / 2) * 100
    return np.asarray(spare.sum(axis=1) // 2 + balance.astype(np.int64))
