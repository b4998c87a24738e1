"""The result of evaluating some nodes for one pod shape: their verdicts, and their order."""

import numpy as np
from numpy.typing import NDArray

from extender.kernels.rank import best_few
from extender.model.refusal import Refusal
from extender.placement.scores import POD_PREFERENCES
from extender.placement.shape_cache import ShapeCache

_FEW = 32
_POD_PREFERENCES = {score.__name__ for score in POD_PREFERENCES}


class Ranking:
    """Some nodes with their verdicts and scores. A *position* is an index into `rows`.

    The verdicts are a copy. The scores are the cache's, and are good until the shape is ranked
    again.
    """

    def __init__(
        self, cache: ShapeCache, rows: NDArray[np.int32], precedence: NDArray[np.int64]
    ) -> None:
        self.rows = rows
        self.verdicts = cache.verdicts.take(rows)
        self._cache = cache
        self._precedence = precedence

    def best(self, limit: int | None = None) -> NDArray[np.int64]:
        """Return the positions of the nodes that fit, best first."""
        scores = self._cache.scores
        if limit is not None and limit <= _FEW:
            return best_few(self.rows, self.verdicts, scores, self._precedence, limit)
        fitting = np.flatnonzero(self.verdicts == 0)
        rows = self.rows[fitting]
        return fitting[np.lexsort((-self._precedence[rows], *-scores[rows].T[::-1]))][:limit]

    def good_enough(self, places: NDArray[np.int64], pods: int) -> NDArray[np.bool_]:
        """Mark the nodes that meet the pod's preferences as well as the best `pods` places do."""
        preferences = sum(name in _POD_PREFERENCES for name in self._cache.score_names)
        scores = self._cache.scores[self.rows, :preferences]
        good = np.zeros(len(places), np.bool_)
        while places[good].sum() < pods and (tier := (places > 0) & ~good).any():
            for score in scores.T:
                tier &= score == score[tier].max()
            good |= tier
        return good

    def refuse(self, verdicts: NDArray[np.uint8]) -> None:
        """Add refusals for the nodes that have none yet."""
        self.verdicts = np.where(self.verdicts, self.verdicts, verdicts)

    def fitting_rows(self) -> NDArray[np.int32]:
        return self.rows.compress(self.verdicts == 0)

    def refusal(self, position: int) -> Refusal | None:
        return Refusal(self.verdicts[position]) if self.verdicts[position] else None

    def scores(self, position: int) -> dict[str, int]:
        """Return one node's scores by name."""
        values = self._cache.scores[self.rows[position]].tolist()
        return dict(zip(self._cache.score_names, values, strict=True))

    def deciding_score(self, position: int, other: int) -> str:
        """Name the first score on which two nodes differ, or return ""."""
        scores, names = self._cache.scores, self._cache.score_names
        ours, theirs = scores[self.rows[position]].tolist(), scores[self.rows[other]].tolist()
        return next((name for name, a, b in zip(names, ours, theirs, strict=True) if a != b), "")

    def score(self, name: str, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return one score of several nodes."""
        column = self._cache.score_names.index(name)
        return np.asarray(self._cache.scores[self.rows[positions], column])

    def sort_key(self, position: int) -> list[int]:
        """Return a sort key, lower for better, that compares across rankings of one shape."""
        row = self.rows[position]
        return [-score for score in (*self._cache.scores[row].tolist(), int(self._precedence[row]))]


def count_refusals(verdicts: NDArray[np.uint8]) -> dict[Refusal, int]:
    """Count the refused nodes by reason."""
    if not np.count_nonzero(verdicts):
        return {}
    counts = np.bincount(verdicts).tolist()
    return {Refusal(code): count for code, count in enumerate(counts) if code and count}
