"""The one planner. A lone pod is a gang of one."""

import heapq
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.claims import Claim, State
from extender.index.cluster import Index, Trial
from extender.kernels.fit import copies_that_fit, intrusions
from extender.model.pod import Demand, Pod
from extender.model.refusal import Refusal
from extender.placement.candidates import Candidates, request_arrays
from extender.placement.matching import MatchCache, mismatch
from extender.placement.ranking import Ranking
from extender.placement.standings import Standings

_ORDERS_TRIED = 3
_DEMANDS_KEPT = 64


class Shape(NamedTuple):
    """All that decides where a pod may go."""

    demand: Demand
    avoided: bytes = b""
    """A bit per row: nodes that kube-scheduler withheld for reasons Berth cannot see."""


class Shortfall(NamedTuple):
    """There is room for only `room` of the `wanted` members of one shape."""

    shape: Shape
    wanted: int
    room: int


class Planner:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._matches = MatchCache(index.table)
        self._standings = lru_cache(maxsize=_DEMANDS_KEPT)(Standings)

    def rank(self, demand: Demand, rows: NDArray[np.int32]) -> Ranking:
        standings = self._standings(demand)
        standings.catch_up(self._index.table, self._candidates)
        return Ranking(standings, rows, self._index.directory.precedence)

    def rank_node(self, demand: Demand, node: str) -> Ranking:
        return self.rank(demand, np.array([self._index.ledgers[node].row], np.int32))

    def refusal_on(self, demand: Demand, node: str) -> Refusal | None:
        if node not in self._index.nodes:
            return Refusal.UNKNOWN_NODE
        return self.rank_node(demand, node).refusal(0)

    def intrusions(self, demand: Demand, rows: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Mark where a pod would take held capacity: the only rule for pods not Berth's."""
        table = self._index.table
        return intrusions(rows, table.unused, table.free, *request_arrays(table, demand))

    def fitting_rows(self, shape: Shape) -> NDArray[np.int32]:
        ranking = self.rank(shape.demand, self._rows_for(shape))
        return ranking.fitting_rows()

    def withheld(self, shape: Shape, offered: NDArray[np.int32]) -> bytes:
        """Return a new `avoided`: the nodes not offered that fit, or were avoided before."""
        if len(offered) == len(self._index.nodes):
            return b""
        marks = self._avoided(shape)
        marks[self.fitting_rows(shape)] = True
        return _packed_without(marks, offered)

    def still_withheld(self, shape: Shape, offered: NDArray[np.int32]) -> bytes:
        return _packed_without(self._avoided(shape), offered)

    def holds_may_be_in_the_way(self, shortfall: Shortfall) -> bool:
        """Say, at little cost, whether there would be enough room if nothing were held."""
        table, demand = self._index.table, shortfall.shape.demand
        rows = self._rows_for(shortfall.shape)
        rows = rows.compress(self._matches.of(demand.constraints).verdicts[rows] == 0)
        room = copies_that_fit(rows, table.unused, *request_arrays(table, demand), shortfall.wanted)
        return bool(room >= shortfall.wanted)

    def broken_holds(self, name: str) -> list[Claim]:
        """Return the holds on a node that it can no longer honour."""
        ledger = self._index.ledgers.get(name)
        if ledger is None or not ledger.holds:
            return []
        unwelcome = [
            claim
            for claim in ledger.holds.values()
            if claim.state is not State.BINDING
            and (ledger.node is None or mismatch(claim.pod.demand.constraints, ledger.node))
        ]
        return unwelcome or ledger.broken_holds()

    def place(self, members: Sequence[tuple[Pod, Shape]], trial: Trial) -> Shortfall | None:
        """Hold a node for every member in the trial, or for none and say what is short.

        Larger members go first, each to its best node. If a shape finds no room, the others may
        have taken the only nodes that suit it, so it goes first in another attempt.
        """
        groups: dict[Shape, list[Pod]] = {}
        for pod, shape in members:
            groups.setdefault(shape, []).append(pod)
        order = sorted(groups, key=_size, reverse=True)
        for _ in range(_ORDERS_TRIED):
            start = trial.checkpoint()
            shortfalls = (self._place_alike(shape, groups[shape], trial) for shape in order)
            shortfall = next(filter(None, shortfalls), None)
            if shortfall is None:
                break
            trial.undo(start)
            if shortfall.shape == order[0]:
                break
            order.remove(shortfall.shape)
            order.insert(0, shortfall.shape)
        return shortfall

    def _place_alike(self, shape: Shape, pods: list[Pod], trial: Trial) -> Shortfall | None:
        """Sort the nodes once. After each member, only the node it took can change its place."""
        table = self._index.table
        ranking = self.rank(shape.demand, self._rows_for(shape))
        fitting = ranking.fitting_rows()
        room = copies_that_fit(fitting, table.free, *request_arrays(table, shape.demand), len(pods))
        if room < len(pods):
            return Shortfall(shape, len(pods), room)
        names = self._index.directory.names
        queue = [(ranking.cost(at), names[ranking.rows[at]]) for at in ranking.best(len(pods))]
        for placed, pod in enumerate(pods):
            if not queue:
                return Shortfall(shape, len(pods), placed)
            _, node = heapq.heappop(queue)
            trial.hold(pod, node)
            if pod is not pods[-1]:
                again = self.rank_node(shape.demand, node)
                if again.refusal(0) is None:
                    heapq.heappush(queue, (again.cost(0), node))
        return None

    def _candidates(self, demand: Demand, rows: NDArray[np.int32]) -> Candidates:
        return Candidates(self._index, self._matches.of(demand.constraints), demand, rows)

    def _rows_for(self, shape: Shape) -> NDArray[np.int32]:
        rows = self._index.directory.all_rows
        return rows.compress(self._avoided(shape)[rows] == 0) if shape.avoided else rows

    def _avoided(self, shape: Shape) -> NDArray[np.uint8]:
        # Unlike any other, an empty array is not padded with zeros.
        bits = np.frombuffer(shape.avoided or b"\0", np.uint8)
        return np.unpackbits(bits, count=len(self._index.table.nodes))


def _packed_without(marks: NDArray[np.uint8], rows: NDArray[np.int32]) -> bytes:
    marks[rows] = False
    return np.packbits(marks).tobytes().rstrip(b"\0")


def _size(shape: Shape) -> tuple[int, bool, list[int]]:
    demand = shape.demand
    return (demand.gpus, demand.needs_links, [amount for _, amount in demand.requests])
