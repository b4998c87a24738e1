"""Place members only as far as their queues allow, in all and on each GPU model."""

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
from extender.placement.key import PlacementKey
from extender.placement.node_set import updated_node_set
from extender.placement.shortfall import Shortfall
from extender.queues.limits import LimitExceeded, exceeded_limits_by_kind, first_exceeded_limit
from extender.queues.registry import Queues

_Members = Sequence[tuple[Pod, PlacementKey]]
_Rows = NDArray[np.int32]


def place_within_limits(
    evaluator: NodeEvaluator, queues: Queues, members: _Members, peers: Peers, trial: Trial
) -> Shortfall | None:
    pods = [pod for pod, _ in members]
    rejection = next(filter(None, map(queues.rejection, pods)), None)
    exceeded = None if rejection else first_exceeded_limit(queues, pods)
    if pod_refusal := exceeded.as_refusal() if exceeded else rejection:
        keys = [key for _, key in members]
        largest = max(keys, key=lambda key: shape_size(key.shape))
        return Shortfall(
            largest, keys.count(largest), 0, rejection=pod_refusal, limit_exceeded=exceeded
        )
    if not (short := exceeded_limits_by_kind(queues, pods)):
        return GangSearch(evaluator, members, peers, trial).run()
    start, shortfalls = trial.checkpoint(), []
    for excluded in _rows_to_exclude(evaluator.index, short, pods):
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
        each for each in short if has_gpu_kind(evaluator.index, [each], eligible).any()
    )
    refusals = frozenset({Refusal.MODEL_USED_UP}) if used_up_models else first.refusals
    return first._replace(used_up_models=used_up_models, refusals=refusals)


def has_gpu_kind(index: Index, short: Iterable[LimitExceeded], rows: _Rows) -> NDArray[np.bool_]:
    """Mark the nodes whose kind of GPU is among these."""
    numbers = index.table.kind_numbers
    return np.isin(index.table.kind[rows], [numbers[each.kind] for each in short if each.kind])


def _rows_to_exclude(index: Index, short: list[LimitExceeded], pods: list[Pod]) -> Iterator[_Rows]:
    """Try all kinds that can take a member, then those that can take all, then a few of each."""
    every = index.node_names.all_rows
    shapes = {pod.shape for pod in pods if pod.shape.has_gpus}
    usable = [
        each
        for each in short
        if each.kind and any(shape.milli_on(each.kind) <= each.left for shape in shapes)
    ]
    if usable:
        yield every[has_gpu_kind(index, (each for each in short if each not in usable), every)]
    excluded = every[has_gpu_kind(index, short, every)]
    yield excluded
    if usable:
        allowed = [row for each in usable for row in _roomiest_within(index, each)]
        yield np.setdiff1d(excluded, allowed)


def _roomiest_within(index: Index, short: LimitExceeded) -> Iterator[int]:
    rows, left = index.node_names.all_rows, short.left
    rows = rows[has_gpu_kind(index, [short], rows)]
    free = index.table.free[rows, MILLI_COLUMN]
    for at in np.argsort(-free, kind="stable").tolist():
        if free[at] <= left:
            left -= free[at]
            yield rows[at]


def _excluding(key: PlacementKey, rows: _Rows) -> PlacementKey:
    if not key.shape.has_gpus:
        return key
    return key._replace(withheld=updated_node_set(key.withheld, add=rows, remove=rows[:0]))
