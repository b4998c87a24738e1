"""The smallest changes that would let a job start. The planner tries each before it is named."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import NamedTuple

from extender.diagnosis.departures import end_pods
from extender.diagnosis.findings import Change, Depth, Remedy
from extender.diagnosis.funnel import Funnel
from extender.diagnosis.queue_changes import PREEMPTIBLE, admission, raises
from extender.diagnosis.suppositions import Supposition, suppositions
from extender.diagnosis.trims import to_size, trims
from extender.diagnosis.words import amount_of, counted, gpus_of, level_noun, listed
from extender.engine.rights import court_of
from extender.engine.state import Engine
from extender.eviction.jobs import Job
from extender.model.refusal import Refusal
from extender.model.resources import CPU, MEMORY
from extender.placement.cohorts import Company
from extender.placement.shortfall import Shortfall

_NODES_PRUNED, _SHAPES_CUT = 8, 3
_EFFORT_PER_PLACE = 60
"""About what it takes to find the pods whose end would give one member its place."""


class _Fit(NamedTuple):
    changes: tuple[Change, ...]
    """Those that it takes beside the suppositions."""
    nodes: frozenset[str]


def remedies(
    engine: Engine, job: Job, shortfall: Shortfall, funnel: Funnel, now: float, depth: Depth
) -> list[Remedy]:
    """Return them from the least disturbing: a node put right, a wish given up, a higher ceiling,
    a modest cut, other pods' end, a smaller job, more nodes.
    """
    if not depth.remedies:
        return []
    inquest = _Inquest(engine, job, shortfall, now, depth.effort)
    return list(islice(inquest.run(funnel), depth.remedies))


class _Inquest:
    """Room is sought without regard to queues. What it would take of those is read off after."""

    def __init__(
        self, engine: Engine, job: Job, shortfall: Shortfall, now: float, effort: int
    ) -> None:
        self._engine, self._index, self._now = engine, engine.index, now
        self._planner = engine.planner.without_queues()
        self._job, self._given, self._ceilings_known = job, list[Supposition](), True
        if shortfall.barred and not shortfall.excess:
            entry, self._ceilings_known = admission(engine.queues, job.pods)
            self._given = [entry]
        self._spent_at = self._index.table.version + effort
        self._held = True

    def run(self, funnel: Funnel) -> Iterator[Remedy]:
        shortfall = self._shortfall()
        if shortfall is None:
            yield from self._within_queues()
            return
        if shortfall.shape.demand != funnel.demand:
            job = self._edited([])
            funnel = Funnel(
                self._engine, job.example(shortfall.shape), shortfall.shape, job.company
            )
        every, found = suppositions(self._index, self._job, funnel), False
        self._held = funnel.has(Refusal.HELD, Refusal.NO_SHARE) or len(self._job.pods) > 1
        for remedy in self._singly(every, funnel, shortfall):
            found = True
            yield remedy
        every += to_size(self._edited([]), funnel) if len(funnel.rows) else ()
        if not found and every and (together := self._together(every)):
            yield together
        yield self._more_nodes(shortfall)

    def _within_queues(self) -> Iterator[Remedy]:
        """There is room, so only the queue is in the way."""
        fit = self._fit([])
        if fit and any(each.action == "raise_quota" for each in fit.changes):
            borrowed = self._fit([PREEMPTIBLE])
            if borrowed and not borrowed.changes:
                yield self._remedy([PREEMPTIBLE], borrowed)
        if fit:
            yield self._remedy([], fit)
        if fit and fit.changes and not self._given:
            with self._index.trial() as trial:
                court = court_of(self._engine, self._now)
                change = end_pods(
                    self._engine.planner, court, self._job, trial, self._left, held=True
                )
            if change:
                yield Remedy((change,))

    def _singly(
        self, every: list[Supposition], funnel: Funnel, shortfall: Shortfall
    ) -> Iterator[Remedy]:
        for each in every:
            if not each.cures or funnel.has(*each.cures):
                yield from self._tried([each])
        cuts = [] if self._is_spent else list(trims(self._planner, self._edited([]), shortfall))
        for each in (cut.supposition for cut in cuts if cut.modest):
            yield from self._tried([each])
        yield from self._tried([], ending=True)
        yield from self._fewer_members()
        for each in (cut.supposition for cut in cuts if not cut.modest):
            yield from self._tried([each])

    def _together(self, every: list[Supposition]) -> Remedy | None:
        """Suppose all, and then take back each that is not needed, the most disturbing first."""
        for ending in (False, True):
            if self._is_spent or not self._fit(every, ending=ending):
                continue
            kept = every
            for each in reversed(every):
                rest = [other for other in kept if other is not each]
                kept = rest if not self._is_spent and self._fit(rest, ending=ending) else kept
            return next(self._tried(kept, ending=ending, at_any_cost=True), None)
        return None

    def _tried(
        self, chosen: list[Supposition], *, ending: bool = False, at_any_cost: bool = False
    ) -> Iterator[Remedy]:
        """Give the remedy if it works, with no more nodes put right than it takes."""
        if (self._is_spent and not at_any_cost) or not (fit := self._fit(chosen, ending=ending)):
            return
        for at, each in enumerate(chosen):
            used = [name for name in each.change.targets if name in fit.nodes] if each.mend else []
            for name in reversed(used[1:] if len(used) <= _NODES_PRUNED else []):
                fewer = each.only_on([other for other in used if other != name])
                if better := self._fit([*chosen[:at], fewer, *chosen[at + 1 :]], ending=ending):
                    used, fit = list(fewer.change.targets), better
            if used:
                chosen = [*chosen[:at], each.only_on(used), *chosen[at + 1 :]]
        yield self._remedy(chosen, fit)

    def _fewer_members(self) -> Iterator[Remedy]:
        job = whole = self._edited([])
        for _ in range(_SHAPES_CUT):
            with self._index.trial() as trial:
                shortfall = self._planner.place(job.members, job.company, trial)
                ceilings = () if shortfall else self._raises(job)
            if shortfall is None:
                placed = sum(bool(pod.gang) for pod, _ in job.company.placed)
                size, before = (len(each.pods) + placed for each in (job, whole))
                words = f"run it with {counted(size, 'pod')} in place of {before}"
                told = (each.told for each in self._given)
                yield Remedy((*told, Change("fewer_pods", words, value=str(size)), *ceilings))
                return
            alike = [each for each in job.members if each[1] == shortfall.shape]
            if self._is_spent or not 0 < shortfall.room < len(alike):
                return
            dropped = {pod.uid for pod, _ in alike[shortfall.room :]}
            job = Job([each for each in job.members if each[0].uid not in dropped], job.company)

    def _more_nodes(self, shortfall: Shortfall) -> Remedy:
        demand, lacking = shortfall.shape.demand, max(shortfall.wanted - shortfall.room, 1)
        others = [amount_of(name, size) for name, size in demand.requests if name in (CPU, MEMORY)]
        size = listed([each for each in (gpus_of(demand), *others) if each])
        label = shortfall.level or (self._job.scope.required if self._job.scope else "")
        words = f"free or add nodes that it accepts, for {counted(lacking, 'more pod')}"
        words += f" of {size}" * bool(size) + f" in one {level_noun(label)}" * bool(label)
        change = Change("add_nodes", words, value=str(lacking))
        told, ceilings = (each.told for each in self._given), self._raises(self._edited([]))
        return Remedy((*told, change, *ceilings), checked=False)

    def _remedy(self, chosen: Sequence[Supposition], fit: _Fit) -> Remedy:
        told = (each.told for each in (*self._given, *chosen))
        return Remedy((*told, *fit.changes), checked=self._ceilings_known)

    def _fit(self, chosen: Sequence[Supposition], *, ending: bool = False) -> _Fit | None:
        job, index = self._edited(chosen), self._index
        with self._assuming(chosen), index.trial() as trial:
            ended = None
            if short := self._planner.place(job.members, job.company, trial):
                if not ending or (short.wanted - short.room) * _EFFORT_PER_PLACE > self._left:
                    return None
                court = court_of(self._engine, self._now)
                ended = end_pods(self._planner, court, job, trial, self._left, held=self._held)
                if not ended:
                    return None
            nodes = frozenset(index.holds[pod.uid].node for pod in job.pods)
            return _Fit((*([ended] if ended else ()), *self._raises(job)), nodes)

    def _shortfall(self) -> Shortfall | None:
        job = self._edited([])
        with self._index.trial() as trial:
            return self._planner.place(job.members, job.company, trial)

    def _raises(self, job: Job) -> tuple[Change, ...]:
        return tuple(raises(self._engine.queues, job.pods)) if self._ceilings_known else ()

    def _edited(self, chosen: Sequence[Supposition]) -> Job:
        members, placed = list(self._job.members), list(self._job.company.placed)
        for edit in (each.edit for each in (*self._given, *chosen)):
            members = [
                (new := edit(pod), shape._replace(demand=new.demand)) for pod, shape in members
            ]
            placed = [(edit(pod), node) for pod, node in placed]
        return Job(members, Company(placed, self._job.company.waiting))

    @contextmanager
    def _assuming(self, chosen: Sequence[Supposition]) -> Iterator[None]:
        with ExitStack() as stack:
            for each in chosen:
                stack.enter_context(each.assumed(self._index))
            yield

    @property
    def _left(self) -> int:
        return self._spent_at - self._index.table.version

    @property
    def _is_spent(self) -> bool:
        return self._left < 0
