"""What the rules, the scores and the network's labels say of nodes, for one pod at a time."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.model.caches import bounded_cache
from extender.model.gang import TopologyRequest
from extender.model.pod import PodShape
from extender.placement.context import RuleContext
from extender.placement.key import PlacementKey
from extender.placement.node_affinity import MatchCache
from extender.placement.node_set import in_node_set
from extender.placement.ranking import Ranking
from extender.placement.rules import RULES
from extender.placement.shape_cache import ShapeCache

_SHAPES_KEPT = 64


class TopologyLevels(NamedTuple):
    """The levels that a scope may widen through, narrowest first: each node's domain, by row."""

    levels: list[NDArray[np.int64]]
    required: bool
    """The scope may not be wider than the last level."""
    preferred: int | None


class NodeEvaluator:
    def __init__(self, index: Index, network_levels: Iterable[str] = ()) -> None:
        self.index = index
        self.matches = MatchCache(index.table)
        self.domains = index.domains
        self._known_levels = tuple(network_levels)
        self._cache_of = bounded_cache(_SHAPES_KEPT)(ShapeCache)

    def rank(self, shape: PodShape, rows: NDArray[np.int32]) -> Ranking:
        cache = self._cache_of(shape)
        cache.refresh(self.index, self._context)
        return Ranking(cache, rows, self.index.node_names.precedence)

    def filter(self, shape: PodShape, rows: NDArray[np.int32]) -> Ranking:
        """Like `rank`, for a caller that reads only the verdicts."""
        cache = self._cache_of(shape)
        cache.refresh_verdicts(self.index.table, self._context)
        return Ranking(cache, rows, self.index.node_names.precedence)

    def rows_for(self, key: PlacementKey) -> NDArray[np.int32]:
        rows = self.index.node_names.all_rows
        return rows[~in_node_set(key.withheld, rows)] if key.withheld else rows

    def eligible_rows(self, key: PlacementKey) -> NDArray[np.int32]:
        """Return the nodes that a pod may use, whether or not they have room."""
        rows = self.rows_for(key)
        return rows.compress(RULES.unresolvable_verdicts(self._context(key.shape, rows)) == 0)

    def is_eligible(self, shape: PodShape, row: int) -> bool:
        context = self._context(shape, np.array([row], np.int32))
        return not RULES.unresolvable_verdicts(context)[0]

    def max_copies(self, key: PlacementKey, ranking: Ranking) -> NDArray[np.int64]:
        """Count how many pods of a shape each ranked node has room for."""
        copies = np.zeros(len(ranking.rows), np.int64)
        passing = (ranking.verdicts == 0).nonzero()[0]
        if len(passing):
            copies[passing] = RULES.max_copies(self._context(key.shape, ranking.rows.take(passing)))
        return copies

    def is_level(self, label: str) -> bool:
        return self.domains.level(label).nodes_per_domain > 0

    def domains_at(self, topology_request: TopologyRequest, label: str) -> NDArray[np.int64]:
        above = (
            topology_request.levels[: topology_request.levels.index(label)]
            if label in topology_request.levels
            else ()
        )
        return self.domains.level(*above, label).domains

    def topology_levels(self, topology_request: TopologyRequest) -> TopologyLevels:
        """Without a given order, the level whose domains have more nodes is the wider one."""
        named = topology_request.named_levels
        given = topology_request.levels or (*named, *self._known_levels)
        labels = [each for each in dict.fromkeys(given) if each in named or self.is_level(each)]
        labels.reverse()
        if not topology_request.levels:
            labels.sort(key=lambda label: self.domains.level(label).nodes_per_domain)
        if topology_request.required:
            del labels[labels.index(topology_request.required) + 1 :]
        preferred = (
            labels.index(topology_request.preferred)
            if topology_request.preferred in labels
            else None
        )
        levels = [self.domains_at(topology_request, label) for label in labels]
        return TopologyLevels(levels, bool(topology_request.required), preferred)

    def _context(self, shape: PodShape, rows: NDArray[np.int32]) -> RuleContext:
        return RuleContext(self.index, self.matches.of(shape.constraints), shape, rows)
