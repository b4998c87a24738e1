"""One search for room: take pods out of a trial, cheapest first, until the planner succeeds."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.eviction.jobs import Job, ghost_of
from extender.eviction.law import Law
from extender.eviction.losses import Ground, Harm, Loss, Toll, total_harm
from extender.eviction.sparing import Sparing
from extender.eviction.suspects import Openings, Suspects, cost_of_a_look, costs_of, users_of
from extender.eviction.vacating import Order, Vacating, Way, least_work_lost, orders_for
from extender.model.gang import Locality
from extender.model.pod import Pod
from extender.placement.allowance import of_kinds
from extender.placement.avoidance import revised
from extender.placement.cohorts import Company, Shape
from extender.placement.planner import Planner
from extender.placement.shortfall import Shortfall
from extender.queues.limits import Excess

_ROUNDS = 10
_DOMAINS_TRIED = 4
_CHOICES = 6
"""So many nodes that the estimate favours are compared before the best is taken."""
_EFFORT, _EFFORT_PER_MEMBER = 1500, 120

_Rows = NDArray[np.int32]


class Target(NamedTuple):
    """Places for one shape, on some nodes."""

    shape: Shape
    example: Pod
    rows: _Rows
    moving: bool


class Search:
    def __init__(
        self,
        planner: Planner,
        law: Law,
        suspects: Callable[[Law], Suspects],
        toll: Toll,
        dead_ends: Set[str] = frozenset(),
        most_effort: float = math.inf,
    ) -> None:
        """`dead_ends` are nodes that an earlier search tried before it ran out of effort."""
        self.dead_ends: set[str] = set()
        self._planner, self._law, self._toll = planner, law, toll
        self._find_suspects = suspects
        self._skipped = dead_ends
        self._most_effort = min(_EFFORT + _EFFORT_PER_MEMBER * len(law.pods), most_effort)
        self._queues = law.court.fairness.queues
        self._index = self._queues.index
        self._met_ceiling = False
        self._sequence = self._index.last_sequence
        self._looks, self._version = 0, self._index.table.version

    @property
    def effort(self) -> int:
        """In writes to the index, or what takes as long."""
        return self._looks + self._index.table.version - self._version

    @property
    def exhausted(self) -> bool:
        return self.effort > self._most_effort

    def run(self, job: Job) -> bool:
        """If it succeeds, the trial has the members' holds, and the toll only what they need."""
        if not self._fit(job, None, moving=True):
            return False
        Sparing(self._planner, self._law, self._sequence, self._met_ceiling).run(self._toll)
        return True

    def _fit(self, job: Job, domain: _Rows | None, *, moving: bool) -> bool:
        start = self._toll.checkpoint()
        for attempt in range(_ROUNDS):
            self._looks += 8
            shortfall = self._planner.place(job.members, job.company, self._toll.trial)
            if shortfall is None:
                return True
            ceilings = [shortfall.excess] if shortfall.excess else shortfall.used_up
            self._met_ceiling |= bool(ceilings)
            if self.exhausted or (shortfall.barred and not ceilings):
                break
            target = self._target(job, shortfall, domain, moving)
            if domain is None and job.scope:
                domains = islice(self._domains(job, job.scope, target), _DOMAINS_TRIED)
                return any(self._fit(job, rows, moving=moving) for rows in domains)
            # Where sums say that there is room, and yet there is none, open more each time.
            least = 0 if shortfall.excess else 1 << attempt
            if not (self._open(job, target, least) or any(map(self._make_headroom, ceilings))):
                break
        self._toll.undo(start)
        return False

    def _target(self, job: Job, shortfall: Shortfall, domain: _Rows | None, moving: bool) -> Target:
        rows = self._planner.eligible_rows(shortfall.shape)
        if domain is not None:
            rows = rows[np.isin(rows, domain)]
        if shortfall.used_up and (domain is not None or not job.scope):
            rows = rows[~of_kinds(self._index, shortfall.used_up, rows)]
        return Target(shortfall.shape, job.example(shortfall.shape), rows, moving)

    def _domains(self, job: Job, scope: Locality, target: Target) -> Iterator[_Rows]:
        """Give the nodes of each domain that the whole job might have, cheapest first."""
        every = self._index.directory.all_rows
        level = self._planner.domains_at(scope, scope.required)
        lacking = np.maximum(job.count(target.shape) - self._room_by_domain(target, level), 0)
        home = job.home(self._index, level)
        for domain in [home] if home else self._openings(target).domains(level, lacking):
            yield every[level[every] == domain]

    def _open(self, job: Job, target: Target, least: int) -> bool:
        """Open the places that the job lacks for one shape, and at least `least` if it can."""
        missing = job.count(target.shape) - int(self._room(target).sum())
        if (wanted := max(missing, least)) <= 0:
            return False
        start, openings, opened = self._toll.checkpoint(), self._openings(target), 0
        if segment := job.segment(self._planner, target.shape):
            level, size = segment
            room = self._room_by_domain(target, level)
            missing = job.count(target.shape) - int((room[1:] // size).sum()) * size
            lacking = size - room % size
            for domain in openings.domains(level, lacking):
                before = self._toll.checkpoint()
                inside = openings.rows[level[openings.rows] == domain]
                if self._open_places(target, openings, inside, lacking[domain]) < lacking[domain]:
                    self._toll.undo(before)
                elif (opened := opened + size) >= max(missing, least):
                    break
        else:
            opened = self._open_places(target, openings, openings.rows, wanted)
        if opened < max(missing, 1):
            self._toll.undo(start)
            return False
        return True

    def _open_places(self, target: Target, openings: Openings, rows: _Rows, wanted: int) -> int:
        """Return how many were opened. A node that gave one may be the best for the next too.

        A node is worked out only once the least that it could cost is the best on offer.
        """
        names, ledgers = self._index.directory.names, self._index.ledgers
        fresh = (row for row in rows.tolist() if names[row] not in self._skipped)
        choices: list[tuple[Harm, int, str, Way | None]] = []
        numbers, opened, now = count(), 0, self._law.court.unix_time

        def consider(node: str, number: int, *, exactly: bool = False) -> None:
            if ways := self._ways(target, node, exactly=exactly):
                way = min(ways, key=lambda each: each.harm_per_place(wanted - opened))
                heapq.heappush(choices, (way.harm_per_place(wanted - opened), number, node, way))

        while opened < wanted:
            for row in islice(fresh, 0 if self.exhausted else _CHOICES - len(choices)):
                work = least_work_lost(ledgers[names[row]], target.shape.demand, now)
                heapq.heappush(
                    choices, (openings.mildest(row, work), next(numbers), names[row], None)
                )
            if not choices:
                break
            _, number, node, way = heapq.heappop(choices)
            if way is None:
                if not self.exhausted:
                    consider(node, number)
                continue
            opened += (gain := self._vacate(target, node, way.order, way.losses))
            if (gain or way.losses) and opened < wanted:
                consider(node, next(numbers), exactly=not gain)
        return opened

    def _ways(self, target: Target, node: str, *, exactly: bool) -> list[Way]:
        """A sketch is many times cheaper than a trial, and most nodes are not chosen."""
        ledger, toll = self._index.ledgers[node], self._toll
        if ledger.claims and not exactly:
            self._looks += len(ledger.claims) + 4
            vacating = Vacating(self._planner, ledger, node, target.example)
            if ways := vacating.sketch(self._law, toll):
                return ways
        ways = []
        for order in orders_for(ledger, target.shape.demand) if ledger.claims else ():
            start = toll.checkpoint()
            if gain := self._vacate(target, node, order):
                ways.append(Way(total_harm(toll.losses[start[1] :]), gain, order))
                toll.undo(start)
        if not ways and target.moving:
            self.dead_ends.add(node)
        return ways

    def _vacate(
        self, target: Target, node: str, order: Order, sketched: Sequence[Loss] = ()
    ) -> int:
        """Return how many places that gains, on all nodes. If none, nothing has changed."""
        toll, ledger = self._toll, self._index.ledgers[node]
        start, before = toll.checkpoint(), self._room(target).sum()
        self._looks += len(ledger.claims) + 4
        vacating = Vacating(self._planner, ledger, node, target.example)
        if (
            vacating.follow(self._law, toll, sketched)
            if sketched
            else vacating.run(self._law, toll, order, moving=target.moving)
        ):
            room = self._room(target)
            moved = [each for each in toll.losses[start[1] :] if each.harm.ground is Ground.MOVE]
            moved.sort(key=lambda loss: -loss.milli)
            if room.sum() > before and all(
                self._move(each, target.rows[room > 0]) for each in moved
            ):
                room = np.minimum(room, self._room(target)) if moved else room
                if room.sum() > before:
                    return int(room.sum() - before)
        toll.undo(start)
        return 0

    def _move(self, loss: Loss, wanted: _Rows) -> bool:
        """Hold a place for the pod's replacement. Pods that may be evicted anyway make way.

        It keeps off the nodes that are `wanted`, unless it is a sharer: that may just change cards.
        """
        pod = loss.claims[0].pod
        wanted = wanted[:0] if pod.demand.share else wanted
        loss.stand_in = stand_in = ghost_of(pod)
        shape = Shape(pod.demand, revised(b"", add=wanted, remove=wanted[:0]))
        job = Job([(stand_in, shape)], Company())
        if self._law.grounds - {Ground.MOVE}:
            return self._fit(job, None, moving=False)
        self._looks += 8
        return self._planner.place(job.members, job.company, self._toll.trial) is None

    def _make_headroom(self, excess: Excess) -> bool:
        for claim in users_of(excess, self._law.court, self._suspects()):
            self._looks += 1
            if self.exhausted:
                break
            present = claim.pod.uid in self._index.claims
            if present and (loss := self._law.eviction_of(claim, self._toll)):
                self._toll.take(loss)
                if excess.is_cured(self._queues.books):
                    return True
        return False

    def _suspects(self) -> Suspects:
        self._looks += 2 * cost_of_a_look(self._law.court.tenants)
        return self._find_suspects(self._law)

    def _openings(self, target: Target) -> Openings:
        need, tenants = self._queues.books.least(target.example), self._law.court.tenants
        return Openings(costs_of(self._index.table, tenants, self._suspects(), need), target.rows)

    def _room(self, target: Target) -> NDArray[np.int64]:
        room = self._planner.room(target.shape, target.rows)
        return np.minimum(room, 1) if target.example.shuns(target.example) else room

    def _room_by_domain(self, target: Target, level: NDArray[np.int64]) -> NDArray[np.int64]:
        room = np.bincount(level[target.rows], self._room(target), int(level.max()) + 1)
        return room.astype(np.int64)
