"""Places pods only as far as their queues allow, in all and on each GPU model.

`Planner.place` calls it in place of a bare `GangSearch`. A limit that holds on any node is checked
before nodes are tried. A limit on one kind of GPU depends on where the pods land, so the search is
run with some of those nodes excluded, and its result is checked against the limits.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index, Trial
from extender.index.node_table import MILLI_COLUMN
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.placement.evaluator import NodeEvaluator
from extender.placement.gang.pod_sets import Peers, shape_size
from extender.placement.gang.search import GangSearch
from extender.placement.key import Member, PlacementKey
from extender.placement.node_set import updated_node_set
from extender.placement.shortfall import Shortfall
from extender.queues.limits import LimitExceeded, exceeded_limits_by_kind, first_exceeded_limit
from extender.queues.registry import Queues

_Members = Sequence[Member]
_Rows = NDArray[np.int32]


def place_within_limits(
    evaluator: NodeEvaluator, queues: Queues, members: _Members, peers: Peers, trial: Trial
) -> Shortfall | None:
    """Hold a node for every member in the trial, or for none and say what is short."""
    pods = [pod for pod, _ in members]
    rejection = next(filter(None, map(queues.rejection, pods)), None)
    exceeded = None if rejection else first_exceeded_limit(queues, pods)
    if pod_refusal := exceeded.as_refusal() if exceeded else rejection:
        keys = [key for _, key in members]
        largest = max(keys, key=lambda key: shape_size(key.shape))
        return Shortfall(
            largest, keys.count(largest), 0, rejection=pod_refusal, limit_exceeded=exceeded
        )
    if not (by_kind := exceeded_limits_by_kind(queues, pods)):
        return GangSearch(evaluator, members, peers, trial).run()
    start, shortfalls = trial.checkpoint(), []
    for excluded in _rows_to_exclude(evaluator.index, by_kind, pods):
        narrowed = {key: _excluding(key, excluded) for _, key in members}
        search = GangSearch(evaluator, [(pod, narrowed[key]) for pod, key in members], peers, trial)
        if shortfall := search.run():
            key = next(old for old, new in narrowed.items() if new == shortfall.key)
            shortfalls.append(shortfall._replace(key=key))
        elif not first_exceeded_limit(queues, pods):
            return None
        trial.undo(start)
    first = shortfalls[0]
    eligible = evaluator.eligible_rows(first.key)
    used_up_models = tuple(
        each for each in by_kind if has_gpu_kind(evaluator.index, [each], eligible).any()
    )
    refusals = frozenset({Refusal.MODEL_USED_UP}) if used_up_models else first.refusals
    return first._replace(used_up_models=used_up_models, refusals=refusals)


def has_gpu_kind(index: Index, by_kind: Iterable[LimitExceeded], rows: _Rows) -> NDArray[np.bool_]:
    """Mark the nodes whose kind of GPU has one of these limits."""
    numbers = index.table.kind_numbers
    return np.isin(index.table.kind[rows], [numbers[each.kind] for each in by_kind if each.kind])


def _rows_to_exclude(
    index: Index, by_kind: list[LimitExceeded], pods: list[Pod]
) -> Iterator[_Rows]:
    """Yield the nodes to keep off in each attempt.

    The first allows every kind of GPU whose limit leaves room for a member. The second allows only
    kinds that could take all members. The third adds a few nodes of each limited kind.
    """
    every = index.node_names.all_rows
    shapes = {pod.shape for pod in pods if pod.shape.has_gpus}
    usable = [
        each
        for each in by_kind
        if each.kind and any(shape.milli_on(each.kind) <= each.left for shape in shapes)
    ]
    if usable:
        yield every[has_gpu_kind(index, (each for each in by_kind if each not in usable), every)]
    excluded = every[has_gpu_kind(index, by_kind, every)]
    yield excluded
    if usable:
        allowed = [row for each in usable for row in _roomiest_within(index, each)]
        yield np.setdiff1d(excluded, allowed)


def _roomiest_within(index: Index, limit: LimitExceeded) -> Iterator[int]:
    """Yield nodes of the kind, roomiest first, whose free GPUs together stay within the limit."""
    rows, left = index.node_names.all_rows, limit.left
    rows = rows[has_gpu_kind(index, [limit], rows)]
    free = index.table.free[rows, MILLI_COLUMN]
    for at in np.argsort(-free, kind="stable").tolist():
        if free[at] <= left:
            left -= free[at]
            yield rows[at]


def _excluding(key: PlacementKey, rows: _Rows) -> PlacementKey:
    if not key.shape.has_gpus:
        return key
    return key._replace(withheld=updated_node_set(key.withheld, add=rows, remove=rows[:0]))
