"""Every node's verdict and scores for one pod shape, kept between requests.

`NodeEvaluator` keeps one for each recent shape. Rules and scores read only a node's own row, and
the table notes when each row was last written, so a refresh evaluates only the rows that changed.

Some scores read more. `telemetry`, `data`, `pod_affinity` and `topology_spread` are renewed when
their sources have a new version, and all scores are when the fragmentation model is replaced.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.node_table import NodeTable
from extender.index.workload_mix import FragmentationModel
from extender.model.pod import PodShape
from extender.placement.context import RuleContext
from extender.placement.rules import RULES
from extender.placement.scores import SCORES
from extender.placement.scores.data import data
from extender.placement.scores.inter_pod import pod_affinity, topology_spread
from extender.placement.scores.telemetry import metric_scores, telemetry

_ContextFor = Callable[[PodShape, NDArray[np.int32]], RuleContext]


class ShapeCache:
    """The results for one shape, by row. Verdicts can be refreshed without the scores."""

    def __init__(self, shape: PodShape) -> None:
        self.verdicts = np.zeros(0, np.uint8)
        self.scores = np.zeros((0, 0), np.int64)
        """A row per node and a column per name in `score_names`. Only good for nodes that pass."""
        self.score_names: tuple[str, ...] = ()
        self._shape = shape
        self._score_functions = SCORES[shape.placement]
        """After the first refresh, only those that concern the shape."""
        self._verdicts_version = self._scores_version = -1
        self._metrics_version = self._data_version = self._pods_version = -1
        self._fragmentation_model: FragmentationModel | None = None

    def refresh_verdicts(self, table: NodeTable, context_for: _ContextFor) -> RuleContext | None:
        """Bring the verdicts up to date. Return the context used, or None if no row changed."""
        if len(self.verdicts) != len(table.written_in):
            self.verdicts, self._verdicts_version = np.zeros(len(table.written_in), np.uint8), -1
        if self._verdicts_version == table.version:
            return None
        stale = (table.written_in > self._verdicts_version).nonzero()[0].astype(np.int32)
        context = context_for(self._shape, stale)
        self.verdicts[stale], self._verdicts_version = RULES.verdicts(context), table.version
        return context

    def refresh(self, index: Index, context_for: _ContextFor) -> None:
        """Bring the verdicts and the scores up to date."""
        table, in_step = index.table, self._verdicts_version == self._scores_version
        context = self.refresh_verdicts(table, context_for)
        model = index.workload_mix.model()
        if model is not self._fragmentation_model or len(self.scores) != len(self.verdicts):
            self._fragmentation_model, self._scores_version = model, table.version
            self._score_all(context_for(self._shape, np.arange(len(self.verdicts), dtype=np.int32)))
        elif self._scores_version != table.version:
            if not (context and in_step):
                stale = (table.written_in > self._scores_version).nonzero()[0].astype(np.int32)
                context = context_for(self._shape, stale)
            self._scores_version = table.version
            if np.count_nonzero(self.verdicts.take(context.rows)) < len(context.rows):
                scores = [score(context) for score in self._score_functions]
                self.scores[context.rows] = np.array(scores, np.int64).T
        if self._shape.policy and self._metrics_version != table.metric_scores_version:
            column = self.score_names.index(telemetry.__name__)
            passing = (self.verdicts == 0).nonzero()[0].astype(np.int32)
            self.scores[passing, column] = metric_scores(table, self._shape.policy, passing)
            self._metrics_version = table.metric_scores_version
        if self._shape.data and self._data_version != index.data_locality.version:
            column = self.score_names.index(data.__name__)
            self.scores[:, column] = index.data_locality.nearness(self._shape)
            self._data_version = index.data_locality.version
        if self._shape.preferences and self._pods_version != _pods_version(index):
            context = context_for(self._shape, np.arange(len(self.verdicts), dtype=np.int32))
            for score in (pod_affinity, topology_spread):
                if (values := score(context)) is not None:
                    self.scores[:, self.score_names.index(score.__name__)] = values
            self._pods_version = _pods_version(index)

    def _score_all(self, context: RuleContext) -> None:
        """Score every node, and drop the scores that do not concern the shape."""
        scored = ((score, score(context)) for score in self._score_functions)
        scores = {score: values for score, values in scored if values is not None}
        self._score_functions = tuple(scores)
        self.score_names = tuple(score.__name__ for score in scores)
        self.scores = np.array(list(scores.values()), np.int64).T.copy()


def _pods_version(index: Index) -> int:
    return index.pod_counts.version + index.table.node_version
