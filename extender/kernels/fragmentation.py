"""The value of a node's free GPUs to the pods that usually come, and how one pod changes it.

The fragmentation score prefers the node that loses least. GPUs have no value without the CPU and
memory to go with them, nor a remainder of a GPU that no pod is small enough for. The weights come
from `index.workload_mix`, and values are in thousandths of a GPU.

docs/benchmarks/packing.md has the method, and how the constants were chosen.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

WHOLE = 1000
_UNITS_PER_THOUSANDTH = 1000
"""For each MiB of a GPU: see `gpu_units`."""
_GIVE_UP_RATE = 0.01
"""A shared GPU stops waiting for more sharers at this rate, for each GPU pod that arrives."""
_UNOPENED_GPU, _UNTOUCHED_NODE = 25, 50
"""Bonuses without which pods that are all alike would be spread for a few thousandths."""

GPUS, WEIGHT, CPU, MEMORY = range(4)
"""The columns of `large`, which has a row for each size of multi-GPU pod to keep room for."""


@njit("float64[::1](float64[::1])", cache=True, nogil=True)
def remainder_values(arrivals: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return how much of each remainder of a GPU, in thousandths, can expect to be filled.

    `arrivals` has, by thousandths, the part of all pods that take so much of a GPU. A remainder
    turns down any pod that would leave it worse off than waiting, as the score itself does.
    """
    sizes, values = np.nonzero(arrivals)[0], np.zeros(WHOLE + 1)
    for room in range(1, WHOLE + 1):
        while True:
            filled, rate = 0.0, _GIVE_UP_RATE
            for size in sizes:
                if size <= room and size + values[room - size] >= values[room]:
                    filled += arrivals[size] * (size + values[room - size])
                    rate += arrivals[size]
            if filled / rate <= values[room]:
                break
            values[room] = filled / rate
    if values[WHOLE]:
        values *= (WHOLE - _UNOPENED_GPU) / values[WHOLE]
    return values


@njit(
    "float64(float64, int64, int64, int64, float64, float64, float64, float64, float64[:, ::1])",
    cache=True,
    nogil=True,
)
def _node_value(
    remainders: float,
    whole: int,
    cpu: int,
    memory: int,
    cpu_each: float,
    memory_each: float,
    variety: float,
    premium: float,
    large: NDArray[np.float64],
) -> float:
    """Value a node that has `whole` free GPUs, and shared ones that are worth `remainders`."""
    gpus = remainders + whole * WHOLE
    usable = min(max(cpu, 0) / cpu_each, max(memory, 0) / memory_each)
    # `usable` is how many GPUs the CPU and memory suffice for, going by the average pod. The more
    # pods differ, the sooner some are stranded, so a smooth minimum takes over from the plain one.
    smooth = gpus * usable / np.sqrt(np.sqrt(gpus**4 + usable**4)) if gpus and usable else 0.0
    value = variety * smooth + (1 - variety) * min(gpus, usable)
    for size in large:
        pods = min(whole // size[GPUS], cpu // size[CPU], memory // size[MEMORY])
        value += size[WEIGHT] * size[GPUS] * WHOLE * max(pods, 0.0)
    return value + premium * gpus


@njit(
    "int64[::1](int32[::1], int64[:, :], int64[:], int64[:, ::1], uint8[:, ::1], int64[::1],"
    " int64[::1], int64[::1], float64[::1], float64[::1], float64[:, ::1], float64, float64,"
    " float64, int64, int64, int64, int64[::1], int64)",
    cache=True,
    nogil=True,
)
def value_change(
    rows: NDArray[np.int32],
    free: NDArray[np.int64],
    installed: NDArray[np.int64],
    rooms: NDArray[np.int64],
    class_bits: NDArray[np.uint8],
    counts: NDArray[np.int64],
    memory_mib: NDArray[np.int64],
    kinds: NDArray[np.int64],
    premiums: NDArray[np.float64],
    values: NDArray[np.float64],
    large: NDArray[np.float64],
    cpu_each: float,
    memory_each: float,
    variety: float,
    cpu: int,
    memory: int,
    gpus: int,
    needs: NDArray[np.int64],
    excluded_classes: int,
) -> NDArray[np.int64]:
    """Return each node's value with the pod, less its value without. 0 if the pod does not fit.

    A row of `free` begins with CPU and memory, and ends with whole GPUs. `installed` to `kinds` are
    the node table's, and `premiums` to `variety` are a `FragmentationModel`'s. The pod takes `gpus`
    whole GPUs or, if there are `needs`, which follow `rows`, so many units of each of that many.
    """
    out = np.zeros(len(rows), np.int64)
    for at, row in enumerate(rows):
        free_cpu, free_memory, whole = free[row, 0], free[row, 1], free[row, -1]
        if cpu > free_cpu or memory > free_memory or (gpus > whole and not len(needs)):
            continue
        unit = max(memory_mib[row], 1) * _UNITS_PER_THOUSANDTH
        need, opened, before, after = needs[at] if len(needs) else 0, gpus, 0.0, 0.0
        for gpu in range(counts[row]):
            room = max(rooms[row, gpu], 0)
            before += values[room // unit]
            if opened and 0 < need <= room and not class_bits[row, gpu] & excluded_classes:
                room, opened = room - need, opened - 1
            after += values[room // unit]
        if opened > whole:
            continue
        if need:
            after += opened * values[max(WHOLE * unit - need, 0) // unit]
        weights = (cpu_each, memory_each, variety, premiums[kinds[row]], large)
        change = _node_value(after, whole - opened, free_cpu - cpu, free_memory - memory, *weights)
        change -= _node_value(before, whole, free_cpu, free_memory, *weights)
        out[at] = round(change)
        if opened > 0 and whole == installed[row]:
            out[at] -= _UNTOUCHED_NODE
    return out
