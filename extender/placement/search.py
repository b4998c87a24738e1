"""One attempt to give every member a node, scope by scope and cohort by cohort."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Trial
from extender.index.domains import NO_DOMAIN
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.placement.avoidance import is_avoided
from extender.placement.cohorts import Circle, Cohort, Company, Muster, Shape, size_of
from extender.placement.judge import Judge
from extender.placement.ranking import Ranking, tally
from extender.placement.regions import Regions
from extender.placement.shortfall import Shortfall
from extender.placement.survey import survey, towards_gpus

_ORDERS_TRIED = 4

_Rows = NDArray[np.int32]


class Search:
    def __init__(
        self, judge: Judge, members: Sequence[tuple[Pod, Shape]], company: Company, trial: Trial
    ) -> None:
        self._judge = judge
        self._index = judge.index
        self._trial = trial
        self._muster = muster = Muster(members, company)
        self._marked: dict[Hashable, list[int]] = defaultdict(list)
        """The rows on which members have left each mark."""
        self._held: list[Cohort] = []
        for pod, node in company.placed:
            if node in self._index.nodes:
                for mark in muster.ties_of(pod).marks():
                    self._marked[mark].append(self._index.ledgers[node].row)
        everyone = (*(pod for pod, _ in members), *company.waiting)
        self._unplaced = Counter(
            locality.scope for pod in everyone for locality in muster.localities_of(pod)
        )
        self._placed = {mark: len(rows) for mark, rows in self._marked.items()}

    def run(self) -> Shortfall | None:
        rows = self._index.directory.all_rows
        return self._plainly_short() or self._fill(self._muster.parts, rows, widen=True)

    def rank_only_member(
        self, rows: _Rows, refused: NDArray[np.uint8], *, closest: bool
    ) -> Ranking:
        """Judge nodes for a single member. With `closest`, only its best region passes."""
        [cohort], [part] = self._muster.cohorts, self._muster.parts
        ranking = self._rank(cohort, rows)
        ranking.refuse(refused)
        if not closest:
            return ranking
        every = self._index.directory.all_rows
        near = every[np.isin(every, ranking.fitting_rows())]
        while isinstance(part, Circle):
            if regions := self._regions(part, near):
                near = next((each.rows for each in regions.closest(widen=True)), near)
            [part] = part.parts
        ranking.refuse(~np.isin(rows, near) * np.uint8(Refusal.FARTHER))
        return ranking

    def _plainly_short(self) -> Shortfall | None:
        """Most attempts fail, so find out before any hold is moved if one shape has no room."""
        wanted: Counter[Shape] = Counter()
        for cohort in self._muster.cohorts:
            wanted[cohort.shape] += len(cohort.pods)
        for shape, pods in wanted.items():
            ranking = self._judge.sift(shape.demand, self._judge.rows_for(shape))
            if pods == 1 and not ranking.verdicts.all():
                continue
            if (room := int(self._judge.copies(shape, ranking).sum())) < pods:
                return Shortfall(shape, pods, room, refusals=frozenset(tally(ranking.verdicts)))
        return None

    def _fill(self, parts: list[Cohort | Circle], rows: _Rows, *, widen: bool) -> Shortfall | None:
        """Place all parts or none. One that finds no room goes first in another attempt."""
        order, tried, start = list(parts), set(), self._checkpoint()
        while True:
            tried.add(tuple(order))
            outcomes = ((part, self._place(part, rows, widen)) for part in order)
            short, shortfall = next((pair for pair in outcomes if pair[1]), (order[0], None))
            if shortfall is None:
                return None
            self._undo(start)
            if short is order[0]:
                return shortfall
            futile = _likeness(short) == _likeness(order[0])
            order.remove(short)
            order.insert(0, short)
            if futile or tuple(order) in tried or len(tried) == _ORDERS_TRIED:
                return shortfall._replace(crowded=True)

    def _place(self, part: Cohort | Circle, rows: _Rows, widen: bool) -> Shortfall | None:
        if isinstance(part, Cohort):
            return self._place_alike(part, rows)
        regions = self._regions(part, rows)
        if regions is None:
            shortfall = self._fill(part.parts, rows, widen=widen)
        else:
            shortfall = self._place_close(part, regions, widen)
        if shortfall and not shortfall.level:
            return shortfall._replace(level=part.locality.required)
        return shortfall

    def _place_close(self, circle: Circle, regions: Regions, widen: bool) -> Shortfall | None:
        """Try the closest regions, and then each whole bound.

        A region is not worth the scopes inside it giving up the level that they prefer.
        """
        verdicts: dict[int, Shortfall | None] = {}
        start = self._checkpoint()
        for rows, bound in regions.closest(widen=widen):
            if verdicts.get(bound):
                continue
            if not self._fill(circle.parts, rows, widen=False):
                return None
            if bound not in verdicts:
                # If the whole bound will not do, none of its other regions is worth a try.
                verdicts[bound] = self._fill(circle.parts, regions.rows_of(bound), widen=widen)
                self._undo(start)
        if circle.locality.preferred and not widen:
            return Shortfall(circle.cohorts[0].shape, len(circle.cohorts[0].pods), 0)
        shortfalls = []
        for bound in regions.bounds():
            rows = regions.rows_of(bound)
            shortfall = verdicts.get(bound) or self._fill(circle.parts, rows, widen=widen)
            if shortfall is None:
                return None
            shortfalls.append(shortfall)
        return min(shortfalls, key=lambda each: each.wanted - each.room)

    def _regions(self, circle: Circle, rows: _Rows) -> Regions | None:
        """Return None where there is nothing to choose: no levels, or no room at all."""
        locality = circle.locality
        ladder = self._judge.ladder(locality)
        if not ladder.levels:
            return None
        places = [self._places(cohort, self._rank(cohort, rows)) for cohort in circle.cohorts]
        found = survey(self._judge, rows, circle.cohorts, places)
        if not len(found.rows):
            return None
        placed, unplaced = self._placed.get(locality.scope, 0), self._unplaced[locality.scope]
        growth = max(locality.expected - placed, unplaced)
        growth -= sum(len(cohort.pods) for cohort in circle.cohorts)
        anchors = self._marked[locality.scope]
        has_gpus = any(cohort.shape.demand.has_gpus for cohort in circle.cohorts)
        if locality.for_gpus and growth > 0 and not (has_gpus or anchors):
            # A driver or a leader is about to choose the domain for workers that it is not like.
            level = self._judge.domains_at(locality, locality.named_levels[0])
            found, growth = towards_gpus(self._judge, found, level), 0
        return Regions(ladder, found, anchors, growth)

    def _place_alike(self, cohort: Cohort, rows: _Rows) -> Shortfall | None:
        """Sort the nodes once. After each member, only the node it took can change its place."""
        shape, pods = cohort.shape, cohort.pods
        ranking = self._rank(cohort, rows)

        def short(room: int) -> Shortfall:
            averse, refusals = any(cohort.ties.shunned()), frozenset(tally(ranking.verdicts))
            return Shortfall(shape, len(pods), room, averse=averse, refusals=refusals)

        if (room := int(self._places(cohort, ranking).sum())) < len(pods):
            return short(room)
        apart = [(level, set[int]()) for level in self._exclusive_levels(cohort)]
        best = ranking.best(None if apart else len(pods))
        queue = [(ranking.cost(at), int(ranking.rows[at])) for at in best]
        placed = 0
        while queue and placed < len(pods):
            _, row = heapq.heappop(queue)
            if any(level[row] != NO_DOMAIN and level[row] in used for level, used in apart):
                continue
            for level, used in apart:
                used.add(level[row])
            self._hold(cohort, pods[placed], row)
            placed += 1
            if placed < len(pods):
                again = self._judge.rank(shape.demand, np.array([row], np.int32))
                if again.refusal(0) is None:
                    heapq.heappush(queue, (again.cost(0), row))
        return short(placed) if placed < len(pods) else None

    def _rank(self, cohort: Cohort, rows: _Rows) -> Ranking:
        """Add to the rules what the members that are placed so far forbid."""
        ranking = self._judge.rank(cohort.shape.demand, rows)
        if cohort.shape.avoided:
            avoided = is_avoided(cohort.shape.avoided, rows)
            ranking.refuse(avoided * np.uint8(Refusal.PLANNED_ELSEWHERE))
        for locality in cohort.ties.localities:
            if locality.required:
                level = self._judge.domains_at(locality, locality.required)
                homes = np.bincount(level[self._marked[locality.scope]], minlength=2)[1:]
                inside = level[rows] == homes.argmax() + 1 if homes.any() else level[rows] > 0
                ranking.refuse(~inside * np.uint8(Refusal.OUTSIDE_DOMAIN))
        for label, mark in cohort.ties.shunned():
            level = self._judge.domains.level(label).domains
            shunned = np.isin(level[rows], level[self._marked[mark]]) & (level[rows] != NO_DOMAIN)
            ranking.refuse(shunned * np.uint8(Refusal.ANTI_AFFINITY))
        return ranking

    def _places(self, cohort: Cohort, ranking: Ranking) -> NDArray[np.int64]:
        """Say how many of the cohort each node could take at most."""
        places = self._judge.copies(cohort.shape, ranking)
        for level in self._exclusive_levels(cohort):
            places = np.where(level[ranking.rows] == NO_DOMAIN, places, np.minimum(places, 1))
        return places

    def _exclusive_levels(self, cohort: Cohort) -> list[NDArray[np.int64]]:
        return [self._judge.domains.level(term.level).domains for term in cohort.ties.exclusive()]

    def _hold(self, cohort: Cohort, pod: Pod, row: int) -> None:
        self._trial.hold(pod, self._index.directory.names[row])
        self._held.append(cohort)
        for mark in cohort.ties.marks():
            self._marked[mark].append(row)

    def _checkpoint(self) -> tuple[int, int]:
        return self._trial.checkpoint(), len(self._held)

    def _undo(self, checkpoint: tuple[int, int]) -> None:
        self._trial.undo(checkpoint[0])
        while len(self._held) > checkpoint[1]:
            for mark in self._held.pop().ties.marks():
                self._marked[mark].pop()


def _likeness(part: Cohort | Circle) -> object:
    """Nothing is gained by swapping two scopes with the same members, such as equal segments."""
    if isinstance(part, Cohort):
        return part
    members = [(each.shape, each.ties.averse, each.ties.matched) for each in part.cohorts]
    return (part.locality.named_levels, size_of(part), members)
