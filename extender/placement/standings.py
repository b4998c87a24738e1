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

_CandidatesFor = Callable[[Demand, NDArray[np.int32]], Candidates]


class Standings:
    """Rules and scores read only a node's own row, so only rows that changed are judged again."""

    def __init__(self, demand: Demand) -> None:
        self.verdicts = np.zeros(0, np.uint8)
        self.parts = np.zeros((0, 0), np.int64)
        """A row per node and a column per name in `part_names`. Only good for nodes that pass."""
        self.part_names: tuple[str, ...] = ()
        self._demand = demand
        self._scores = SCORES[demand.placement]
        """Once they have been tried, only those that concern the demand."""
        self._judged = self._scored = self._leanings_version = self._data_version = -1
        self._outlook: Outlook | None = None

    def judge(self, table: Table, candidates_for: _CandidatesFor) -> Candidates | None:
        """Bring the verdicts up to date, and return the nodes that this took."""
        if len(self.verdicts) != len(table.written_in):
            self.verdicts, self._judged = np.zeros(len(table.written_in), np.uint8), -1
        if self._judged == table.version:
            return None
        stale = (table.written_in > self._judged).nonzero()[0].astype(np.int32)
        candidates = candidates_for(self._demand, stale)
        self.verdicts[stale], self._judged = _first_refusals(candidates), table.version
        return candidates

    def catch_up(self, index: Index, candidates_for: _CandidatesFor) -> None:
        table, in_step = index.table, self._judged == self._scored
        judged = self.judge(table, candidates_for)
        outlook = index.mix.outlook()
        if outlook is not self._outlook or len(self.parts) != len(self.verdicts):
            self._outlook, self._scored = outlook, table.version
            self._score_all(
                candidates_for(self._demand, np.arange(len(self.verdicts), dtype=np.int32))
            )
        elif self._scored != table.version:
            if not (judged and in_step):
                stale = (table.written_in > self._scored).nonzero()[0].astype(np.int32)
                judged = candidates_for(self._demand, stale)
            self._scored = table.version
            if np.count_nonzero(self.verdicts.take(judged.rows)) < len(judged.rows):
                parts = [score(judged) for score in self._scores]
                self.parts[judged.rows] = np.array(parts, np.int64).T
        if self._demand.policy and self._leanings_version != table.leanings_version:
            column = self.part_names.index(telemetry.__name__)
            passing = (self.verdicts == 0).nonzero()[0].astype(np.int32)
            self.parts[passing, column] = leanings(table, self._demand.policy, passing)
            self._leanings_version = table.leanings_version
        if self._demand.data and self._data_version != index.whereabouts.version:
            column = self.part_names.index(data.__name__)
            self.parts[:, column] = index.whereabouts.nearness(self._demand)
            self._data_version = index.whereabouts.version

    def _score_all(self, candidates: Candidates) -> None:
        scored = ((score, score(candidates)) for score in self._scores)
        parts = {score: values for score, values in scored if values is not None}
        self._scores = tuple(parts)
        self.part_names = tuple(score.__name__ for score in parts)
        self.parts = np.array(list(parts.values()), np.int64).T.copy()


def _first_refusals(candidates: Candidates) -> NDArray[np.uint8]:
    first = np.zeros(len(candidates.rows), np.uint8)
    for rule in RULES:
        if (verdicts := rule(candidates)) is not None and np.count_nonzero(verdicts):
            first = np.where(first, first, verdicts)
            if np.count_nonzero(first) == len(first):
                break
    return first
