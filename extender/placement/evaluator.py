"""Runs the rules and scores for one pod shape, and reads the levels of the network.

The planner and the gang search call it. It knows nothing of queues, or of a gang's other members.

Results are kept for the shapes that were last used, in a `ShapeCache` each, so a call evaluates
only the nodes that have changed. They always reflect the index as it is, open trials included.
The methods that take a key apply the cluster rules too, which are not cached.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.model.caches import bounded_cache
from extender.model.gang import TopologyRequest
from extender.model.pod import PodShape
from extender.placement.cluster_rule import ClusterContext, Room
from extender.placement.cluster_rules import CLUSTER_RULES
from extender.placement.context import RuleContext
from extender.placement.key import PlacementKey
from extender.placement.node_affinity import MatchCache
from extender.placement.node_set import in_node_set
from extender.placement.ranking import Ranking
from extender.placement.rule import Verdicts
from extender.placement.rules import RULES
from extender.placement.shape_cache import ShapeCache

_SHAPES_KEPT = 64


class TopologyLevels(NamedTuple):
    """The levels that a scope may widen through, narrowest first: each node's domain, by row."""

    levels: list[NDArray[np.int64]]
    required: bool
    """The scope may not be wider than the last level."""
    preferred: int | None
    """An index into `levels`."""


class NodeEvaluator:
    """The rules, the scores and the network's levels, over one index."""

    def __init__(self, index: Index, network_levels: Iterable[str] = ()) -> None:
        self.index = index
        self.matches = MatchCache(index.table)
        self.domains = index.domains
        self._known_levels = tuple(network_levels)
        self._cache_of = bounded_cache(_SHAPES_KEPT)(ShapeCache)

    def rank(self, shape: PodShape, rows: NDArray[np.int32]) -> Ranking:
        """Return the verdicts and scores of these nodes for a shape."""
        cache = self._cache_of(shape)
        cache.refresh(self.index, self._context)
        return Ranking(cache, rows, self.index.node_names.precedence)

    def filter(self, shape: PodShape, rows: NDArray[np.int32]) -> Ranking:
        """Return a ranking of which only the verdicts may be read. It is cheaper than `rank`."""
        cache = self._cache_of(shape)
        cache.refresh_verdicts(self.index.table, self._context)
        return Ranking(cache, rows, self.index.node_names.precedence)

    def rows_for(self, key: PlacementKey) -> NDArray[np.int32]:
        """Return all nodes but those that are withheld."""
        rows = self.index.node_names.all_rows
        return rows[~in_node_set(key.withheld, rows)] if key.withheld else rows

    def eligible_rows(self, key: PlacementKey) -> NDArray[np.int32]:
        """Return the nodes that a pod may use, whether or not they have room."""
        rows = self.rows_for(key)
        return rows.compress(self.unresolvable_verdicts(key, rows) == 0)

    def unresolvable_verdicts(self, key: PlacementKey, rows: NDArray[np.int32]) -> Verdicts:
        """Give the refusals that neither an eviction nor the pod's peers would cure."""
        verdicts = RULES.unresolvable_verdicts(self._context(key.shape, rows))
        if not key.has_cluster_rules:
            return verdicts
        lasting = CLUSTER_RULES.unresolvable_verdicts(self._relaxed_context(key, rows))
        return np.where(verdicts, verdicts, lasting)

    def with_cluster_rules(self, key: PlacementKey, ranking: Ranking) -> Ranking:
        """Add the cluster rules' refusals to a ranking of the key's shape, and return it."""
        if key.has_cluster_rules:
            ranking.refuse(self.cluster_verdicts(key, ranking.rows))
        return ranking

    def cluster_verdicts(
        self, key: PlacementKey, rows: NDArray[np.int32], *, is_held: bool = False
    ) -> Verdicts:
        return CLUSTER_RULES.verdicts(ClusterContext(self.index, self.matches, key, rows, is_held))

    def is_eligible(self, shape: PodShape, row: int) -> bool:
        context = self._context(shape, np.array([row], np.int32))
        return not RULES.unresolvable_verdicts(context)[0]

    def room(self, key: PlacementKey, ranking: Ranking) -> Room:
        """Count the pods with a key that the nodes have room for. The ranking is of its shape."""
        copies = np.zeros(len(ranking.rows), np.int64)
        passing = (ranking.verdicts == 0).nonzero()[0]
        if len(passing):
            copies[passing] = RULES.max_copies(self._context(key.shape, ranking.rows.take(passing)))
        if key.has_cluster_rules:
            return CLUSTER_RULES.room(self._relaxed_context(key, ranking.rows), copies)
        return Room(copies, int(copies.sum()))

    def is_level(self, label: str) -> bool:
        """Say whether any node has this label."""
        return self.domains.level(label).nodes_per_domain > 0

    def domains_at(self, request: TopologyRequest, label: str) -> NDArray[np.int64]:
        """Return, by row, the number of each node's domain at one level."""
        above = request.levels[: request.levels.index(label)] if label in request.levels else ()
        return self.domains.level(*above, label).domains

    def topology_levels(self, request: TopologyRequest) -> TopologyLevels:
        """Return the levels that a request may use.

        Unless it gives their order, the level whose domains have more nodes is the wider one.
        """
        named = request.named_levels
        given = request.levels or (*named, *self._known_levels)
        labels = [each for each in dict.fromkeys(given) if each in named or self.is_level(each)]
        labels.reverse()
        if not request.levels:
            labels.sort(key=lambda label: self.domains.level(label).nodes_per_domain)
        if request.required:
            del labels[labels.index(request.required) + 1 :]
        preferred = labels.index(request.preferred) if request.preferred in labels else None
        levels = [self.domains_at(request, label) for label in labels]
        return TopologyLevels(levels, bool(request.required), preferred)

    def _context(self, shape: PodShape, rows: NDArray[np.int32]) -> RuleContext:
        return RuleContext(self.index, self.matches.of(shape.constraints), shape, rows)

    def _relaxed_context(self, key: PlacementKey, rows: NDArray[np.int32]) -> ClusterContext:
        if key.relations:
            key = key._replace(relations=key.relations.relaxed())
        return ClusterContext(self.index, self.matches, key, rows)
