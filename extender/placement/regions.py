"""The sets of nodes worth trying for one scope, closest first."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.domains import NO_DOMAIN
from extender.kernels.domains import fewest_domains, totals_by_domain
from extender.placement.judge import Ladder
from extender.placement.survey import Survey

_DOMAINS_PER_LEVEL = 3


class Region(NamedTuple):
    rows: NDArray[np.int32]
    bound: int
    """The required domain that it lies in. Where none is required, all nodes are one bound."""


class _Partition(NamedTuple):
    """The surveyed nodes at one level, with domains numbered in the order of their first node."""

    domain: NDArray[np.int64]
    first: NDArray[np.int64]
    labelled: NDArray[np.bool_]
    anchored: NDArray[np.bool_]
    """Has members that are placed already."""
    homes: int
    """How many domains have such members, be there room in them or not."""

    def totals(self, room: NDArray[np.int64]) -> NDArray[np.int64]:
        return totals_by_domain(self.domain, room, len(self.first))


class Regions:
    def __init__(self, ladder: Ladder, survey: Survey, anchors: Sequence[int], growth: int) -> None:
        """`anchors` are the rows of placed members, and `growth` is how many more may follow."""
        self._preferred = ladder.preferred
        bounds = ladder.levels[-1][survey.rows] if ladder.required else np.ones_like(survey.rows)
        self._levels = [
            _partition(level[survey.rows], bounds, level[list(anchors)]) for level in ladder.levels
        ]
        if not ladder.required:
            self._levels.append(_partition(bounds, bounds, np.zeros(0, np.int64)))
        self._bounds = self._levels[-1]
        self._bound_room = self._bounds.totals(survey.room)
        grows = survey.step > 0
        spare = ((self._bound_room - survey.need)[:, grows] // survey.step[grows]).min(axis=1)
        possible = spare[(self._bound_room >= survey.need).all(axis=1)].max(initial=0)
        self._want = survey.need + survey.step * min(growth, int(possible))
        # Being closer than was asked for is not worth worse links, or nodes that are not preferred.
        asked = self._levels[-1 if ladder.preferred is None else ladder.preferred]
        can_be_good = self._fits(asked, asked.totals(survey.good_room)).any()
        self._survey = survey._replace(room=survey.good_room) if can_be_good else survey

    def closest(self, *, widen: bool) -> Iterator[Region]:
        """Go up the levels, and unless told to `widen`, no higher than the preferred one."""
        top = len(self._levels) - 1 if widen or self._preferred is None else self._preferred
        for height, level in enumerate(self._levels[: top + 1]):
            for domain in self._fitting(height)[:_DOMAINS_PER_LEVEL].tolist():
                bound = int(self._bounds.domain[level.first[domain]])
                for inside in self._narrowings(level.domain == domain, height):
                    yield Region(self._survey.rows[inside], bound)

    def bounds(self) -> list[int]:
        """Return all that may have enough room, or else the one that comes nearest."""
        share = (self._bound_room / self._survey.need).min(axis=1)
        order: list[int] = np.argsort(-share, kind="stable").tolist()
        return order[: max(int(np.count_nonzero(share >= 1)), 1)]

    def rows_of(self, bound: int) -> NDArray[np.int32]:
        return self._survey.rows.compress(self._bounds.domain == bound)

    def _fitting(self, height: int) -> NDArray[np.int64]:
        """Order domains by the nodes they offer, the narrower ones they would span, then size."""
        level, survey = self._levels[height], self._survey
        room = level.totals(survey.room)
        poorer = (level.totals(survey.good_room) < self._want).any(axis=1)
        order = np.lexsort((room[:, 0], self._spans(height), poorer))
        return np.asarray(order[self._fits(level, room)[order]])

    def _fits(self, level: _Partition, room: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Mark the domains that could have the whole scope, with those of it that are placed."""
        fits: NDArray[np.bool_] = level.labelled & (room >= self._want).all(axis=1)
        if level.homes and level is not self._bounds:
            fits &= level.anchored & (level.homes == 1)
        return fits

    def _spans(self, height: int) -> NDArray[np.int64]:
        """Count, for each domain, the narrower ones that the main members would need."""
        level = self._levels[height]
        if not height:
            return np.zeros(len(level.first), np.int64)
        preferred = height if self._preferred is None else self._preferred
        below = self._levels[min(preferred, height - 1)]
        room, parent = below.totals(self._survey.room)[:, 0], level.domain[below.first]
        order = np.lexsort((-room, parent))
        room, parent = room[order], parent[order]
        before = np.cumsum(room) - room
        before -= before[np.searchsorted(parent, parent)]
        return np.bincount(parent[before < self._want[0]], minlength=len(level.first))

    def _narrowings(self, inside: NDArray[np.bool_], height: int) -> Iterator[NDArray[np.bool_]]:
        """A survey can overrate room, so after the fewest nodes come some more, and then all."""
        survey, last = self._survey, np.zeros_like(inside)
        for slack in (0, 1, max(int(self._want[0]) // 4, 2)):
            want = self._want + slack * survey.step
            is_good = (survey.good_room[inside].sum(axis=0) >= want).all()
            nodes = self._narrowed(
                inside, height, survey.good_room if is_good else survey.room, want
            )
            if (nodes != last).any():
                yield (last := nodes)
        if (inside != last).any():
            yield inside

    def _narrowed(
        self,
        inside: NDArray[np.bool_],
        height: int,
        room: NDArray[np.int64],
        want: NDArray[np.int64],
    ) -> NDArray[np.bool_]:
        """Keep the fewest domains of each level in turn. Unlabelled nodes are a last resort."""
        for lower in reversed(range(height)):
            level = self._levels[lower]
            totals = level.totals(room * inside[:, None])
            # Above the level that matters, a roomy domain leaves more to choose from.
            tight = lower <= (self._preferred or 0)
            taken = fewest_domains(totals * level.labelled[:, None], want, level.anchored, tight)
            inside = inside & fewest_domains(totals, want, taken, tight)[level.domain]
        return inside


def _partition(
    numbers: NDArray[np.integer], bounds: NDArray[np.integer], anchors: NDArray[np.int64]
) -> _Partition:
    """Levels need not nest, so a domain that crosses a bound is cut in two."""
    pairs = numbers.astype(np.int64) << 32 | bounds
    _, first, inverse = np.unique(pairs, return_index=True, return_inverse=True)
    domain = np.argsort(np.argsort(first))[inverse]
    first = np.sort(first)
    homes = np.unique(anchors[anchors != NO_DOMAIN])
    anchored = np.isin(numbers[first], homes)
    return _Partition(domain, first, numbers[first] != NO_DOMAIN, anchored, len(homes))
