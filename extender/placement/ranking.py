"""Run the rules and the scores over some nodes."""

import numpy as np
from numpy.typing import NDArray

from extender.kernels.rank import best_few
from extender.model.refusal import Refusal
from extender.placement.candidates import Candidates
from extender.placement.rules import RULES
from extender.placement.scores import SCORES

_FEW = 32


class Ranking:
    """A verdict and score parts for each of `rows`. A position is an index into `rows`."""

    def __init__(self, candidates: Candidates, precedence: NDArray[np.int64]) -> None:
        self.rows = candidates.rows
        self.verdicts = np.zeros(len(self.rows), np.uint8)
        for rule in RULES:
            if (verdicts := rule(candidates)) is not None:
                self.verdicts += verdicts * (self.verdicts == 0)
        scored = [(score, score(candidates)) for score in SCORES[candidates.demand.placement]]
        parts = {score.__name__: values for score, values in scored if values is not None}
        self.part_names = tuple(parts)
        self.parts = np.array([*parts.values(), precedence.take(self.rows)], np.int64)
        """A row per name, and a last one that leaves no two nodes tied."""

    def best(self, limit: int | None = None) -> NDArray[np.int64]:
        """Return the positions of the nodes that fit, best first."""
        if limit is not None and limit <= _FEW:
            return best_few(self.parts, self.verdicts, limit)
        fitting = np.flatnonzero(self.verdicts == 0)
        return fitting[np.lexsort(-self.parts[::-1, fitting])][:limit]

    def fitting_rows(self) -> NDArray[np.int32]:
        return self.rows.compress(self.verdicts == 0)

    def refusal(self, position: int) -> Refusal | None:
        return Refusal(self.verdicts[position]) if self.verdicts[position] else None

    def cost(self, position: int) -> list[int]:
        """Return a sort key, lower for better, that compares across rankings of one demand."""
        return [-part for part in self.parts[:, position].tolist()]


def tally(verdicts: NDArray[np.uint8]) -> dict[Refusal, int]:
    """Count the refused nodes by reason."""
    counts = np.bincount(verdicts).tolist()
    return {Refusal(code): count for code, count in enumerate(counts) if code and count}
