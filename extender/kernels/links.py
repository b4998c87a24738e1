"""Predicts which GPUs NVIDIA's device plugin hands out, and rates the links of that set.

The plugin chooses after the pod is bound, so a scheduler can steer its choice only by choosing the
node. `index.devices.links` calls these kernels, and caches their results.

Sets of GPUs are bit masks. `scores` is a node's matrix of pair scores: see `GpuLinks`.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

EXACT_UP_TO_GPUS = 10
"""The exact search takes 3^n steps for n free GPUs. Above this, a greedy one stands in."""

NVLINK_SCORE = 100
ONE_SOCKET_SCORE = 20

# The values of `LinkClass`.
_CROSS_SOCKET, _ONE_SOCKET, _PARTLY_LINKED, _CONNECTED, _ALL_TO_ALL = range(5)

# The rows of a prediction, which are also the first columns of a memo entry.
DEVICES, LINK_CLASS, LINKED_TOUCHED, MEAN_SCORE = range(4)
PREDICTION_FIELDS = 4
_MEMO_KEY = PREDICTION_FIELDS
_MEMO_PROBES = 8


@njit("int64(int64)", cache=True, nogil=True)
def _count(mask: int) -> int:
    count = 0
    while mask:
        mask &= mask - 1
        count += 1
    return count


@njit("int64(int16[:, ::1], int64, int64)", cache=True, nogil=True)
def _score_with(scores: NDArray[np.int16], gpu: int, others: int) -> int:
    """Sum the pair scores between one GPU and a set of others."""
    total = 0
    for other in range(len(scores)):
        if others >> other & 1:
            total += scores[gpu, other]
    return total


@njit("int64(int16[:, ::1], int64, int64)", cache=True, nogil=True)
def _greedy_choice(scores: NDArray[np.int16], free: int, count: int) -> int:
    """Grow a set from each free GPU by its closest neighbour; keep the best such set."""
    best, best_total = 0, -1
    for seed in range(len(scores)):
        if not free >> seed & 1:
            continue
        chosen, total = 1 << seed, 0
        for _ in range(count - 1):
            closest, gain = -1, -1
            for gpu in range(len(scores)):
                if (free & ~chosen) >> gpu & 1 and _score_with(scores, gpu, chosen) > gain:
                    closest, gain = gpu, _score_with(scores, gpu, chosen)
            chosen |= 1 << closest
            total += gain
        if total > best_total:
            best, best_total = chosen, total
    return best


@njit("UniTuple(int64[::1], 3)(int64[::1], int64[::1], int64)", cache=True, nogil=True)
def _best_partitions(
    set_scores: NDArray[np.int64], sizes: NDArray[np.int64], count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """For each subset, return three things about its partitions with the highest total.

    They are that total; the least that the best full set of any of them scores; and the part that
    holds the lowest GPU, in the one that the plugin takes.

    Parts have `count` GPUs, but for one with the leftovers. The plugin keeps the first best
    partition in lexicographic order, so a tie goes to the part that owns the lowest differing bit.
    """
    totals = np.zeros(len(set_scores), np.int64)
    tops, first = totals.copy(), totals.copy()
    leftover = sizes[-1] % count
    for subset in range(1, len(set_scores)):
        spare = sizes[subset] % count
        if spare != 0 and spare != leftover:
            continue
        totals[subset] = -1
        part = subset
        while part:
            if part & subset & -subset and (sizes[part] == count or sizes[part] == spare):
                total = set_scores[part] + totals[subset ^ part]
                top = max(set_scores[part] if sizes[part] == count else 0, tops[subset ^ part])
                if total >= totals[subset]:
                    tops[subset] = top if total > totals[subset] else min(top, tops[subset])
                differs = part ^ first[subset]
                if total > totals[subset] or (
                    total == totals[subset] and part & differs & -differs
                ):
                    totals[subset], first[subset] = total, part
            part = (part - 1) & subset
    return totals, tops, first


@njit("UniTuple(int64[::1], 3)(int16[:, ::1], int64)", cache=True, nogil=True)
def _subsets(
    scores: NDArray[np.int16], free: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return each subset's mask, score and size. Subsets are numbered over the free GPUs alone."""
    subsets = 1 << _count(free)
    masks = np.zeros(subsets, np.int64)
    set_scores = np.zeros(subsets, np.int64)
    sizes = np.zeros(subsets, np.int64)
    known = 1
    for gpu in range(len(scores)):
        if free >> gpu & 1:
            for subset in range(known):
                masks[known + subset] = masks[subset] | 1 << gpu
                set_scores[known + subset] = set_scores[subset] + _score_with(
                    scores, gpu, masks[subset]
                )
                sizes[known + subset] = sizes[subset] + 1
            known *= 2
    return masks, set_scores, sizes


@njit("int64[::1](int16[:, ::1], int64, int64)", cache=True, nogil=True)
def tied_choices(scores: NDArray[np.int16], free: int, count: int) -> NDArray[np.int64]:
    """Return every set of `count` that the plugin could pick, in some order of the free GPUs.

    Such a set is in a partition with the highest total, of which no other set scores higher.
    """
    masks, set_scores, sizes = _subsets(scores, free)
    totals, tops, _ = _best_partitions(set_scores, sizes, count)
    every = len(masks) - 1
    rests = every ^ np.arange(len(masks))
    is_in_best = (sizes == count) & (set_scores + totals[rests] == totals[every])
    return np.asarray(masks[is_in_best & (tops[rests] <= set_scores)])


@njit("int64(int16[:, ::1], int64, int64)", cache=True, nogil=True)
def _exact_choice(scores: NDArray[np.int16], free: int, count: int) -> int:
    """Return the best set of the best partition of the free GPUs into sets of `count`."""
    masks, set_scores, sizes = _subsets(scores, free)
    first = _best_partitions(set_scores, sizes, count)[2]
    best, rest = 0, len(masks) - 1
    while rest:
        part = first[rest]
        if sizes[part] == count and (best == 0 or set_scores[part] > set_scores[best]):
            best = part
        rest ^= part
    return int(masks[best])


@njit("int64(int16[:, ::1], int64, int64[::1])", cache=True, nogil=True)
def plugin_choice(scores: NDArray[np.int16], free: int, steps: NDArray[np.int64]) -> int:
    """Return the GPUs that a pod gets when each container asks in turn, or 0 if too few are free.

    The plugin splits the free GPUs into sets of the asked size, takes the split with the highest
    total, then that split's best set. That need not be the best set available.
    """
    chosen = 0
    for count in steps:
        left = free & ~chosen
        if _count(left) < count:
            return 0
        if count == 1:
            chosen |= left & -left
        elif _count(left) <= EXACT_UP_TO_GPUS:
            chosen |= _exact_choice(scores, left, count)
        else:
            chosen |= _greedy_choice(scores, left, count)
    return chosen


@njit("int64(int16[:, ::1], int64, int64)", cache=True, nogil=True)
def _reach(scores: NDArray[np.int16], start: int, within: int) -> int:
    """Return `start` with every GPU that NVLinks inside `within` lead to."""
    reached, visited = start, 0
    while reached != visited:
        fresh, visited = reached & ~visited, reached
        for gpu in range(len(scores)):
            if fresh >> gpu & 1:
                for other in range(len(scores)):
                    if within >> other & 1 and scores[gpu, other] >= NVLINK_SCORE:
                        reached |= 1 << other
    return reached


@njit("UniTuple(int64, 2)(int16[:, ::1], int64)", cache=True, nogil=True)
def link_quality(scores: NDArray[np.int16], devices: int) -> tuple[int, int]:
    """Return a set's `LinkClass` and its mean pair score. Both are 0 for fewer than two GPUs."""
    pairs = linked = near = total = 0
    for gpu in range(len(scores)):
        for other in range(gpu):
            if devices >> gpu & 1 and devices >> other & 1:
                pairs += 1
                total += scores[gpu, other]
                if scores[gpu, other] >= NVLINK_SCORE:
                    linked += 1
                if scores[gpu, other] >= ONE_SOCKET_SCORE:
                    near += 1
    if pairs == 0:
        return 0, 0
    if linked == pairs:
        link_class = _ALL_TO_ALL
    elif _reach(scores, devices & -devices, devices) == devices:
        link_class = _CONNECTED
    elif linked:
        link_class = _PARTLY_LINKED
    else:
        link_class = _ONE_SOCKET if near == pairs else _CROSS_SOCKET
    return link_class, total // pairs


@njit("int64(int16[:, ::1], int64, int64)", cache=True, nogil=True)
def linked_touched(scores: NDArray[np.int16], free: int, devices: int) -> int:
    """Count the GPUs of the free NVLink-connected sets that taking `devices` breaks into."""
    touched = 0
    for gpu in range(len(scores)):
        if (devices & ~touched) >> gpu & 1:
            group = _reach(scores, 1 << gpu, free)
            if group != 1 << gpu:
                touched |= group
    return _count(touched)


def new_memo(slots: int = 1 << 14) -> NDArray[np.int64]:
    """Return an empty memo for `predict_gpus`, good for one `steps`. `slots` is a power of two."""
    return np.zeros((slots, PREDICTION_FIELDS + 1), np.int64)


@njit(
    "int64[:, ::1](int32[::1], int32[::1], int64[::1],"
    " int16[:, :, ::1], int64[::1], int64[:, ::1])",
    cache=True,
    nogil=True,
)
def predict_gpus(
    rows: NDArray[np.int32],
    links_id: NDArray[np.int32],
    free_gpus: NDArray[np.int64],
    matrices: NDArray[np.int16],
    steps: NDArray[np.int64],
    memo: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Predict a pod's GPUs and their links on each node. A `links_id` of 0 gets zeros.

    A cluster has few distinct pairs of link matrix and free set, so nearly every node is a memo
    hit. The memo is a hash table of fixed size, where a crowded entry is overwritten.
    """
    out = np.zeros((PREDICTION_FIELDS, len(rows)), np.int64)
    last = len(memo) - 1
    for at, row in enumerate(rows):
        if links_id[row] == 0:
            continue
        key = np.int64(links_id[row]) << 32 | free_gpus[row]
        slot = (key * 0x2545F4914F6CDD1D >> 40) & last
        for _ in range(_MEMO_PROBES):
            if memo[slot, _MEMO_KEY] == key or memo[slot, _MEMO_KEY] == 0:
                break
            slot = (slot + 1) & last
        if memo[slot, _MEMO_KEY] != key:
            scores = matrices[links_id[row]]
            devices = plugin_choice(scores, free_gpus[row], steps)
            memo[slot, _MEMO_KEY] = key
            memo[slot, DEVICES] = devices
            memo[slot, LINK_CLASS], memo[slot, MEAN_SCORE] = link_quality(scores, devices)
            memo[slot, LINKED_TOUCHED] = linked_touched(scores, free_gpus[row], devices)
        for field in range(PREDICTION_FIELDS):
            out[field, at] = memo[slot, field]
    return out
