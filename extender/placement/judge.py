"""What the rules, the scores and the network's labels say of nodes, for one pod at a time."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.kernels.cards import COPIES
from extender.kernels.fit import copies_that_fit
from extender.model.caches import bounded_cache
from extender.model.gang import Locality
from extender.model.pod import Demand
from extender.placement.avoidance import is_avoided
from extender.placement.candidates import Candidates, card_needs, request_arrays, seating
from extender.placement.cohorts import Shape
from extender.placement.matching import MatchCache
from extender.placement.ranking import Ranking
from extender.placement.rules.telemetry import objections
from extender.placement.standings import Standings

_DEMANDS_KEPT = 64


class Ladder(NamedTuple):
    """The levels that a scope may widen through, narrowest first: each node's domain, by row."""

    levels: list[NDArray[np.int64]]
    required: bool
    """The scope may not be wider than the last level."""
    preferred: int | None


class Judge:
    def __init__(self, index: Index, network_levels: Iterable[str] = ()) -> None:
        self.index = index
        self.matches = MatchCache(index.table)
        self.domains = index.domains
        self._known_levels = tuple(network_levels)
        self._standings = bounded_cache(_DEMANDS_KEPT)(Standings)

    def rank(self, demand: Demand, rows: NDArray[np.int32]) -> Ranking:
        standings = self._standings(demand)
        standings.catch_up(self.index, self._candidates)
        return Ranking(standings, rows, self.index.directory.precedence)

    def sift(self, demand: Demand, rows: NDArray[np.int32]) -> Ranking:
        """Like `rank`, for a caller that reads only the verdicts."""
        standings = self._standings(demand)
        standings.judge(self.index.table, self._candidates)
        return Ranking(standings, rows, self.index.directory.precedence)

    def rows_for(self, shape: Shape) -> NDArray[np.int32]:
        rows = self.index.directory.all_rows
        return rows[~is_avoided(shape.avoided, rows)] if shape.avoided else rows

    def eligible_rows(self, shape: Shape) -> NDArray[np.int32]:
        """Return the nodes that a shape may use, whether or not they have room."""
        rows = self.rows_for(shape)
        rows = rows.compress(self.matches.of(shape.demand.constraints).verdicts.take(rows) == 0)
        blocked = objections(self.index.table, shape.demand, rows)
        return rows if blocked is None else rows.compress(blocked == 0)

    def copies(self, shape: Shape, ranking: Ranking) -> NDArray[np.int64]:
        """Count how many of a shape each ranked node has room for."""
        table, demand = self.index.table, shape.demand
        copies, passing = (
            np.zeros(len(ranking.rows), np.int64),
            (ranking.verdicts == 0).nonzero()[0],
        )
        if not len(passing):
            return copies
        rows = ranking.rows.take(passing)
        fitting = copies_that_fit(rows, table.free, *request_arrays(table, demand))
        if demand.share:
            needs = card_needs(table, demand, rows)
            fitting = np.minimum(fitting, seating(table, demand, rows, needs)[COPIES])
        if demand.qos.batch:
            fitting = np.minimum(fitting, table.load.batch_copies(demand, rows))
        copies[passing] = np.minimum(fitting, 1) if demand.ports else fitting
        return copies

    def is_level(self, label: str) -> bool:
        return self.domains.level(label).nodes_per_domain > 0

    def domains_at(self, locality: Locality, label: str) -> NDArray[np.int64]:
        above = locality.levels[: locality.levels.index(label)] if label in locality.levels else ()
        return self.domains.level(*above, label).domains

    def ladder(self, locality: Locality) -> Ladder:
        """Without a given order, the level whose domains have more nodes is the wider one."""
        named = locality.named_levels
        given = locality.levels or (*named, *self._known_levels)
        labels = [each for each in dict.fromkeys(given) if each in named or self.is_level(each)]
        labels.reverse()
        if not locality.levels:
            labels.sort(key=lambda label: self.domains.level(label).nodes_per_domain)
        if locality.required:
            del labels[labels.index(locality.required) + 1 :]
        preferred = labels.index(locality.preferred) if locality.preferred in labels else None
        levels = [self.domains_at(locality, label) for label in labels]
        return Ladder(levels, bool(locality.required), preferred)

    def _candidates(self, demand: Demand, rows: NDArray[np.int32]) -> Candidates:
        return Candidates(self.index, self.matches.of(demand.constraints), demand, rows)
