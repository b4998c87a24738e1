"""Every node's verdict and score parts for one demand, kept between requests."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.mix import Outlook
from extender.index.table import Table
from extender.model.pod import Demand
from extender.placement.candidates import Candidates
from extender.placement.rules import RULES
from extender.placement.scores import SCORES
from extender.placement.scores.data import data
from extender.placement.scores.telemetry import leanings, telemetry


class Standings:
    """Rules and scores read only a node's own row, so only rows that changed are judged again."""

    def __init__(self, demand: Demand) -> None:
        self.verdicts = np.zeros(0, np.uint8)
        self.parts = np.zeros((0, 0), np.int64)
        """A row per node and a column per name in `part_names`."""
        self.part_names: tuple[str, ...] = ()
        self._demand = demand
        self._scores = SCORES[demand.placement]
        """Once they have been tried, only those that concern the demand."""
        self._version = self._leanings_version = self._data_version = -1
        self._outlook: Outlook | None = None

    def catch_up(
        self, index: Index, candidates_for: Callable[[Demand, NDArray[np.int32]], Candidates]
    ) -> None:
        table = index.table
        if (outlook := index.mix.outlook()) is not self._outlook:
            self._outlook, self._version = outlook, -1
        if self._version != table.version:
            self._judge_changed(table, candidates_for)
        if self._demand.policy and self._leanings_version != table.leanings_version:
            every = np.arange(len(self.parts), dtype=np.int32)
            column = self.part_names.index(telemetry.__name__)
            self.parts[:, column] = leanings(table, self._demand.policy, every)
            self._leanings_version = table.leanings_version
        if self._demand.data and self._data_version != index.whereabouts.version:
            column = self.part_names.index(data.__name__)
            self.parts[:, column] = index.whereabouts.nearness(self._demand)
            self._data_version = index.whereabouts.version

    def _judge_changed(
        self, table: Table, candidates_for: Callable[[Demand, NDArray[np.int32]], Candidates]
    ) -> None:
        outgrown = len(self.verdicts) != len(table.written_in) or not self.part_names
        stale = (table.written_in > (-1 if outgrown else self._version)).nonzero()[0]
        candidates = candidates_for(self._demand, stale.astype(np.int32))
        scored = ((score, score(candidates)) for score in self._scores)
        parts = {score: values for score, values in scored if values is not None}
        if outgrown:
            self._scores = tuple(parts)
            self.part_names = tuple(score.__name__ for score in parts)
            self.verdicts = np.zeros(len(stale), np.uint8)
            self.parts = np.zeros((len(stale), len(parts)), np.int64)
        self.verdicts[stale] = _first_refusals(candidates)
        self.parts[stale] = np.array(list(parts.values()), np.int64).T
        self._version = table.version


def _first_refusals(candidates: Candidates) -> NDArray[np.uint8]:
    first = np.zeros(len(candidates.rows), np.uint8)
    for rule in RULES:
        if (verdicts := rule(candidates)) is not None and np.count_nonzero(verdicts):
            first = np.where(first, first, verdicts)
    return first
