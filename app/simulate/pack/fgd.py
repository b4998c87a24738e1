"""Fragmentation gradient descent, by the recipe of Weng et al. It knows the whole trace."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from app.simulate.pack.baselines import Baseline
from app.simulate.pack.protocol import NodeAndGpus
from app.simulate.pack.trace import WHOLE, TraceNode, TracePod, TraceRequest

_Ints = NDArray[np.int64]
_TYPICAL_SHARE = 0.95


class Fgd(Baseline):
    """A packer that picks the node where fragmentation grows least."""

    def __init__(self, machines: Sequence[TraceNode], trace: Sequence[TracePod]) -> None:
        super().__init__(machines)
        typical = _typical(trace)
        self._shapes = np.array([(*shape[:3], count) for shape, count in typical.items()], np.int64)
        self._accepts = np.array([self.accepted(shape[3]) for shape in typical]).T.copy()

    def choose(self, ask: TraceRequest, rows: NDArray[np.intp]) -> NodeAndGpus:
        pod = (ask.cpu_milli, ask.gpus, ask.gpu_milli)
        row, gpu = _best(rows, self.free, self.free_milli, self._accepts, self._shapes, *pod)
        return (row, (gpu,)) if ask.shares else self.tightest(ask, row)


def _typical(trace: Sequence[TracePod]) -> Counter[tuple[int, int, int, tuple[str, ...]]]:
    counts = Counter((ask.cpu_milli, ask.gpu_milli, ask.gpus, ask.models) for _, ask in trace)
    typical: Counter[tuple[int, int, int, tuple[str, ...]]] = Counter()
    for count, shape in sorted(((n, shape) for shape, n in counts.items()), reverse=True):
        if typical.total() < _TYPICAL_SHARE * len(trace):
            typical[shape] = count
    return typical


@njit("int64(int64, int64[::1], boolean[::1], int64[:, ::1])", cache=True)
def _fragments(cpu: int, free_milli: _Ints, accepts: NDArray[np.bool_], shapes: _Ints) -> int:
    """Sum the free thousandths that each typical pod cannot use, times its count."""
    free, total = free_milli.sum(), 0
    for shape in range(len(shapes)):
        roomy = usable = 0
        if accepts[shape] and shapes[shape, 2] and shapes[shape, 0] <= cpu:
            for gpu in range(len(free_milli)):
                if free_milli[gpu] >= shapes[shape, 1]:
                    roomy, usable = roomy + 1, usable + free_milli[gpu]
        total += shapes[shape, 3] * (free - usable * (roomy >= shapes[shape, 2]))
    return total


@njit(
    "UniTuple(int64, 2)(intp[::1], int64[:, ::1], int64[:, ::1], boolean[:, ::1], int64[:, ::1],"
    " int64, int64, int64)",
    cache=True,
)
def _best(
    rows: NDArray[np.intp],
    free: _Ints,
    free_milli: _Ints,
    accepts: NDArray[np.bool_],
    shapes: _Ints,
    cpu: int,
    gpus: int,
    milli: int,
) -> tuple[int, int]:
    """Return the first node with the best score, and the GPU for a share. Scores are 0 to 100."""
    best, found, scale = -1.0, (0, 0), WHOLE * shapes[:, 3].sum()
    left = np.empty(free_milli.shape[1], np.int64)
    for row in rows:
        before = _fragments(free[row, 0], free_milli[row], accepts[row], shapes)
        for first in range(len(left) if 0 < milli < WHOLE else 1):
            if 0 < milli < WHOLE and free_milli[row, first] < milli:
                continue
            lacking = gpus
            for gpu in range(len(left)):
                takes = lacking > 0 and gpu >= first and free_milli[row, gpu] >= milli
                left[gpu], lacking = free_milli[row, gpu] - milli * takes, lacking - takes
            after = _fragments(free[row, 0] - cpu, left, accepts[row], shapes)
            score = np.floor(100 / (1 + np.exp((after - before) / scale)))
            if score > best:
                best, found = score, (row, first)
    return found
