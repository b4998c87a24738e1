"""Place members only as far as their queues allow, in all and on each GPU model."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index, Trial
from extender.index.table import MILLI_COLUMN
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.placement.avoidance import revised
from extender.placement.cohorts import Company, Shape, bulk
from extender.placement.judge import Judge
from extender.placement.search import Search
from extender.placement.shortfall import Shortfall
from extender.queues.limits import Excess, excess_of, short_kinds
from extender.queues.registry import Queues

_Members = Sequence[tuple[Pod, Shape]]
_Rows = NDArray[np.int32]


def place_as_allowed(
    judge: Judge, queues: Queues, members: _Members, company: Company, trial: Trial
) -> Shortfall | None:
    pods = [pod for pod, _ in members]
    barred = next(filter(None, map(queues.bar, pods)), None)
    excess = None if barred else excess_of(queues, pods)
    if obstacle := excess.obstacle() if excess else barred:
        shapes = [shape for _, shape in members]
        largest = max(shapes, key=lambda shape: bulk(shape.demand))
        return Shortfall(largest, shapes.count(largest), 0, barred=obstacle, excess=excess)
    if not (short := short_kinds(queues, pods)):
        return Search(judge, members, company, trial).run()
    start, shortfalls = trial.checkpoint(), []
    for shunned in _rows_to_shun(judge.index, short, pods):
        narrowed = {shape: _avoiding(shape, shunned) for _, shape in members}
        search = Search(judge, [(pod, narrowed[shape]) for pod, shape in members], company, trial)
        if shortfall := search.run():
            shape = next(old for old, new in narrowed.items() if new == shortfall.shape)
            shortfalls.append(shortfall._replace(shape=shape))
        elif not excess_of(queues, pods):
            return None
        trial.undo(start)
    first = shortfalls[0]
    eligible = judge.eligible_rows(first.shape)
    used_up = tuple(each for each in short if of_kinds(judge.index, [each], eligible).any())
    refusals = frozenset({Refusal.MODEL_USED_UP}) if used_up else first.refusals
    return first._replace(used_up=used_up, refusals=refusals)


def of_kinds(index: Index, short: Iterable[Excess], rows: _Rows) -> NDArray[np.bool_]:
    """Mark the nodes whose kind of GPU is among these."""
    numbers = index.table.kind_numbers
    return np.isin(index.table.kind[rows], [numbers[each.kind] for each in short if each.kind])


def _rows_to_shun(index: Index, short: list[Excess], pods: list[Pod]) -> Iterator[_Rows]:
    """Try all kinds that can take a member, then those that can take all, then a few of each."""
    every = index.directory.all_rows
    demands = {pod.demand for pod in pods if pod.demand.has_gpus}
    usable = [
        each
        for each in short
        if each.kind and any(demand.milli_on(each.kind) <= each.left for demand in demands)
    ]
    if usable:
        yield every[of_kinds(index, (each for each in short if each not in usable), every)]
    shunned = every[of_kinds(index, short, every)]
    yield shunned
    if usable:
        allowed = [row for each in usable for row in _roomiest_within(index, each)]
        yield np.setdiff1d(shunned, allowed)


def _roomiest_within(index: Index, short: Excess) -> Iterator[int]:
    rows, left = index.directory.all_rows, short.left
    rows = rows[of_kinds(index, [short], rows)]
    free = index.table.free[rows, MILLI_COLUMN]
    for at in np.argsort(-free, kind="stable").tolist():
        if free[at] <= left:
            left -= free[at]
            yield rows[at]


def _avoiding(shape: Shape, rows: _Rows) -> Shape:
    if not shape.demand.has_gpus:
        return shape
    return shape._replace(avoided=revised(shape.avoided, add=rows, remove=rows[:0]))
