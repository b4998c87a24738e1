"""How much room each node has for the members of one topology group.

A column measures one thing that the members need: places for one shape, GPUs for all shapes
together, or nodes for those that cannot share one. Nodes whose sums fall short in any column cannot
take the members. For members that are alike the converse holds too, links and the cluster rules
aside; for others only a trial tells.

The *main* members are those of the shape with the most GPUs between them. They have column 0.
"""

from collections.abc import Hashable, Sequence
from math import gcd
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.network_domains import NO_DOMAIN
from extender.index.node_table import GPU_COLUMN, MILLI_COLUMN
from extender.kernels.domains import totals_by_domain
from extender.placement.evaluator import NodeEvaluator
from extender.placement.gang.pod_sets import PodSet, shape_size, spread_levels

_Column = tuple[NDArray[np.int64], int, int]
"""Room by node, the need, and what one more of the main members would add to it."""


class NodeCapacity(NamedTuple):
    """Room by node and column, and what the group needs in each column."""

    rows: NDArray[np.int32]
    """The nodes with any room, in the order of their names."""
    room: NDArray[np.int64]
    good_room: NDArray[np.int64]
    """Only on nodes as good, in links and preferences, as the members could have anywhere."""
    need: NDArray[np.int64]
    step: NDArray[np.int64]
    """What each further member would add to the need."""


def measure_capacity(
    evaluator: NodeEvaluator,
    rows: NDArray[np.int32],
    pod_sets: Sequence[PodSet],
    places: Sequence[NDArray[np.int64]],
) -> NodeCapacity:
    """Sum up the room. `places` says how many pods of each pod set each row could take."""
    wanted: dict[Hashable, int] = {}
    for pod_set in pod_sets:
        wanted[pod_set.key] = wanted.get(pod_set.key, 0) + len(pod_set.pods)
    good = [
        _good_places(evaluator, rows, pod_set, each, wanted[pod_set.key])
        for pod_set, each in zip(pod_sets, places, strict=True)
    ]
    room, need, step = zip(*_columns(evaluator, rows, pod_sets, places), strict=True)
    good_room = [column[0] for column in _columns(evaluator, rows, pod_sets, good)]
    useful = np.any(room, axis=0)
    return NodeCapacity(
        rows[useful],
        np.column_stack(room)[useful],
        np.column_stack(good_room)[useful],
        np.array(need, np.int64),
        np.array(step, np.int64),
    )


def _good_places(
    evaluator: NodeEvaluator,
    rows: NDArray[np.int32],
    pod_set: PodSet,
    places: NDArray[np.int64],
    wanted: int,
) -> NDArray[np.int64]:
    """Keep the places that meet the pods' preferences. Pods that spread would have a node each."""
    if spread_levels(pod_set.pods[0], evaluator.index.pod_counts.namespaces):
        places = np.minimum(places, 1)
    return places * evaluator.rank(pod_set.key.shape, rows).good_enough(places, wanted)


def prefer_most_free_gpus(
    evaluator: NodeEvaluator, capacity: NodeCapacity, level: NDArray[np.int64]
) -> NodeCapacity:
    """Of the domains that fit, count as good only the one with the most free GPUs."""
    rows, count = evaluator.index.node_names.all_rows, int(level.max()) + 1
    gpus = np.bincount(level[rows], evaluator.index.table.free[rows, MILLI_COLUMN], count)
    room = totals_by_domain(level[capacity.rows], capacity.room, count)
    fits = np.asarray((room >= capacity.need).all(axis=1))
    fits[NO_DOMAIN] = False
    best = np.where(fits, gpus, -1).argmax()
    return capacity._replace(good_room=capacity.room * (level[capacity.rows] == best)[:, None])


def _columns(
    evaluator: NodeEvaluator,
    rows: NDArray[np.int32],
    pod_sets: Sequence[PodSet],
    places: Sequence[NDArray[np.int64]],
) -> list[_Column]:
    """Return a column for each shape, main members first, and for what shapes compete for."""
    pairs = list(zip(pod_sets, places, strict=True))
    keys: dict[Hashable, list[tuple[PodSet, NDArray[np.int64]]]] = {}
    competing: dict[Hashable, list[tuple[PodSet, NDArray[np.int64]]]] = {}
    for pod_set, each in pairs:
        keys.setdefault(pod_set.key, []).append((pod_set, each))
        for port in pod_set.key.shape.ports:
            competing.setdefault(port, []).append((pod_set, each))
        for term in pod_set.key.relations.exclusive_terms() if pod_set.key.relations else ():
            competing.setdefault(term, []).append((pod_set, each))
    alike = sorted(keys.values(), key=_weight, reverse=True)
    main = alike[0][0][0]
    columns = [_shared_column(competitors, main) for competitors in alike]
    if len(alike) > 1:
        columns += [_shared_column(competitors, main) for competitors in competing.values()]
        if main.key.shape.gpus:
            columns.append(_gpu_column(evaluator.index.table.free[rows, GPU_COLUMN], pairs, main))
    return columns


def _weight(alike: list[tuple[PodSet, NDArray[np.int64]]]) -> tuple[object, ...]:
    shape, pods = alike[0][0].key.shape, sum(len(pod_set.pods) for pod_set, _ in alike)
    return (pods * shape.milli, pods, shape_size(shape))


def _shared_column(competitors: list[tuple[PodSet, NDArray[np.int64]]], main: PodSet) -> _Column:
    """Return the column of pod sets that compete for the same places."""
    room = np.max([each for _, each in competitors], axis=0)
    has_main = any(pod_set is main for pod_set, _ in competitors)
    return room, sum(len(pod_set.pods) for pod_set, _ in competitors), int(has_main)


def _gpu_column(
    free: NDArray[np.int64], pairs: list[tuple[PodSet, NDArray[np.int64]]], main: PodSet
) -> _Column:
    """Return the column of whole GPUs, counting only as many as the members could use."""
    unit = gcd(*(pod_set.key.shape.gpus for pod_set, _ in pairs))
    usable = np.sum([each * pod_set.key.shape.gpus for pod_set, each in pairs], axis=0)
    need = sum(len(pod_set.pods) * pod_set.key.shape.gpus for pod_set, _ in pairs)
    return np.minimum(free - free % unit, usable), need, main.key.shape.gpus
