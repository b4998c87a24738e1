"""How much room each node has for the members of one scope.

A column measures one thing that the members need: places for one shape, GPUs for all shapes
together, or nodes for those that cannot share one. Nodes whose sums fall short in any column cannot
take the members. For members that are alike the converse holds too, links and wider anti-affinity
aside; for others only a trial tells.
"""

from collections.abc import Hashable, Sequence
from math import gcd
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.domains import NO_DOMAIN
from extender.index.table import GPU_COLUMN, MILLI_COLUMN
from extender.kernels.domains import totals_by_domain
from extender.placement.cohorts import Cohort, bulk
from extender.placement.judge import Judge

_Column = tuple[NDArray[np.int64], int, int]
"""Room by node, the need, and what one more of the main members would add to it."""


class Survey(NamedTuple):
    rows: NDArray[np.int32]
    """The nodes with any room, in the order of their names."""
    room: NDArray[np.int64]
    good_room: NDArray[np.int64]
    """Only on nodes as good, in links and preferences, as the members could have anywhere."""
    need: NDArray[np.int64]
    step: NDArray[np.int64]
    """What each further member would add to the need."""


def survey(
    judge: Judge,
    rows: NDArray[np.int32],
    cohorts: Sequence[Cohort],
    places: Sequence[NDArray[np.int64]],
) -> Survey:
    """`places` has, for each cohort, how many of its pods each of the rows could take."""
    wanted: dict[Hashable, int] = {}
    for cohort in cohorts:
        wanted[cohort.shape] = wanted.get(cohort.shape, 0) + len(cohort.pods)
    good = [
        each * judge.rank(cohort.shape.demand, rows).good_enough(each, wanted[cohort.shape])
        for cohort, each in zip(cohorts, places, strict=True)
    ]
    room, need, step = zip(*_columns(judge, rows, cohorts, places), strict=True)
    good_room = [column[0] for column in _columns(judge, rows, cohorts, good)]
    useful = np.any(room, axis=0)
    return Survey(
        rows[useful],
        np.column_stack(room)[useful],
        np.column_stack(good_room)[useful],
        np.array(need, np.int64),
        np.array(step, np.int64),
    )


def towards_gpus(judge: Judge, found: Survey, level: NDArray[np.int64]) -> Survey:
    """Of the domains that fit, count as good only the one with the most free GPUs."""
    rows, count = judge.index.directory.all_rows, int(level.max()) + 1
    gpus = np.bincount(level[rows], judge.index.table.free[rows, MILLI_COLUMN], count)
    room = totals_by_domain(level[found.rows], found.room, count)
    fits = np.asarray((room >= found.need).all(axis=1))
    fits[NO_DOMAIN] = False
    best = np.where(fits, gpus, -1).argmax()
    return found._replace(good_room=found.room * (level[found.rows] == best)[:, None])


def _columns(
    judge: Judge,
    rows: NDArray[np.int32],
    cohorts: Sequence[Cohort],
    places: Sequence[NDArray[np.int64]],
) -> list[_Column]:
    """The first column is for the main members: those with the most GPUs between them."""
    pairs = list(zip(cohorts, places, strict=True))
    shapes: dict[Hashable, list[tuple[Cohort, NDArray[np.int64]]]] = {}
    rivals: dict[Hashable, list[tuple[Cohort, NDArray[np.int64]]]] = {}
    for cohort, each in pairs:
        shapes.setdefault(cohort.shape, []).append((cohort, each))
        for port in cohort.shape.demand.ports:
            rivals.setdefault(port, []).append((cohort, each))
        for term in cohort.ties.exclusive():
            rivals.setdefault(term, []).append((cohort, each))
    alike = sorted(shapes.values(), key=_weight, reverse=True)
    main = alike[0][0][0]
    columns = [_shared(sharers, main) for sharers in alike]
    if len(alike) > 1:
        columns += [_shared(sharers, main) for sharers in rivals.values()]
        if main.shape.demand.gpus:
            columns.append(_gpus(judge.index.table.free[rows, GPU_COLUMN], pairs, main))
    return columns


def _weight(alike: list[tuple[Cohort, NDArray[np.int64]]]) -> tuple[object, ...]:
    demand, pods = alike[0][0].shape.demand, sum(len(cohort.pods) for cohort, _ in alike)
    return (pods * demand.milli, pods, bulk(demand))


def _shared(sharers: list[tuple[Cohort, NDArray[np.int64]]], main: Cohort) -> _Column:
    """These cohorts compete for the same places."""
    room = np.max([each for _, each in sharers], axis=0)
    has_main = any(cohort is main for cohort, _ in sharers)
    return room, sum(len(cohort.pods) for cohort, _ in sharers), int(has_main)


def _gpus(
    free: NDArray[np.int64], pairs: list[tuple[Cohort, NDArray[np.int64]]], main: Cohort
) -> _Column:
    unit = gcd(*(cohort.shape.demand.gpus for cohort, _ in pairs))
    usable = np.sum([each * cohort.shape.demand.gpus for cohort, each in pairs], axis=0)
    need = sum(len(cohort.pods) * cohort.shape.demand.gpus for cohort, _ in pairs)
    return np.minimum(free - free % unit, usable), need, main.shape.demand.gpus
