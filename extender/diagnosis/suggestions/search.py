"""The smallest changes that would let a job start. The planner tries each before it is named."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import NamedTuple

from extender.diagnosis.funnel import Funnel
from extender.diagnosis.messages.words import amount_of, counted, gpus_of, level_noun, listed
from extender.diagnosis.result import Change, Depth, Suggestion
from extender.diagnosis.suggestions.queues import PREEMPTIBLE, limit_raises, queue_fix
from extender.diagnosis.suggestions.requests import capped_to_largest_node, reduced_requests
from extender.diagnosis.suggestions.victims import end_pods
from extender.diagnosis.suggestions.what_if import WhatIf, what_ifs
from extender.engine.evict.context import preemption_context
from extender.model.refusal import Refusal
from extender.model.resources import CPU, MEMORY
from extender.placement.gang.pod_sets import Peers
from extender.placement.shortfall import Shortfall
from extender.preemption.preemptor import Preemptor
from extender.state.state import SchedulerState

_NODES_PRUNED, _SHAPES_CUT = 8, 3
_EFFORT_PER_PLACE = 60
"""About what it takes to find the pods whose end would give one member its place."""


class _Fit(NamedTuple):
    changes: tuple[Change, ...]
    """Those that it takes beside the suppositions."""
    nodes: frozenset[str]


def find_suggestions(
    state: SchedulerState,
    job: Preemptor,
    shortfall: Shortfall,
    funnel: Funnel,
    now: float,
    depth: Depth,
) -> list[Suggestion]:
    """Return them from the least disturbing: a node put right, a wish given up, a higher ceiling,
    a modest cut, other pods' end, a smaller job, more nodes.
    """
    if not depth.suggestions:
        return []
    search = _SuggestionSearch(state, job, shortfall, now, depth.effort)
    return list(islice(search.run(funnel), depth.suggestions))


class _SuggestionSearch:
    """Room is sought without regard to queues. What it would take of those is read off after."""

    def __init__(
        self, state: SchedulerState, job: Preemptor, shortfall: Shortfall, now: float, effort: int
    ) -> None:
        self._engine, self._index, self._now = state, state.index, now
        self._planner = state.planner.without_queues()
        self._job, self._queue_fixes, self._limits_known = job, list[WhatIf](), True
        if shortfall.rejection and not shortfall.limit_exceeded:
            entry, self._limits_known = queue_fix(state.queues, job.pods)
            self._queue_fixes = [entry]
        self._version_limit = self._index.table.version + effort
        self._holds_as_running = True

    def run(self, funnel: Funnel) -> Iterator[Suggestion]:
        shortfall = self._shortfall()
        if shortfall is None:
            yield from self._queue_suggestions()
            return
        if shortfall.key.shape != funnel.demand:
            job = self._edited([])
            funnel = Funnel(self._engine, job.example(shortfall.key), shortfall.key, job.peers)
        every, found = what_ifs(self._index, self._job, funnel), False
        self._holds_as_running = (
            funnel.has(Refusal.HELD, Refusal.NO_SHARE) or len(self._job.pods) > 1
        )
        for remedy in self._single_changes(every, funnel, shortfall):
            found = True
            yield remedy
        every += capped_to_largest_node(self._edited([]), funnel) if len(funnel.rows) else ()
        if not found and every and (together := self._combined_changes(every)):
            yield together
        yield self._more_nodes(shortfall)

    def _queue_suggestions(self) -> Iterator[Suggestion]:
        """There is room, so only the queue is in the way."""
        fit = self._fit([])
        if fit and any(each.action == "raise_quota" for each in fit.changes):
            borrowed = self._fit([PREEMPTIBLE])
            if borrowed and not borrowed.changes:
                yield self._suggestion([PREEMPTIBLE], borrowed)
        if fit:
            yield self._suggestion([], fit)
        if fit and fit.changes and not self._queue_fixes:
            with self._index.trial() as trial:
                context = preemption_context(self._engine, self._now)
                change = end_pods(
                    self._engine.planner, context, self._job, trial, self._effort_left, held=True
                )
            if change:
                yield Suggestion((change,))

    def _single_changes(
        self, every: list[WhatIf], funnel: Funnel, shortfall: Shortfall
    ) -> Iterator[Suggestion]:
        for each in every:
            if not each.cures or funnel.has(*each.cures):
                yield from self._try([each])
        cuts = (
            []
            if self._out_of_effort
            else list(reduced_requests(self._planner, self._edited([]), shortfall))
        )
        for each in (cut.what_if for cut in cuts if cut.modest):
            yield from self._try([each])
        yield from self._try([], ending=True)
        yield from self._fewer_members()
        for each in (cut.what_if for cut in cuts if not cut.modest):
            yield from self._try([each])

    def _combined_changes(self, every: list[WhatIf]) -> Suggestion | None:
        """Suppose all, and then take back each that is not needed, the most disturbing first."""
        for ending in (False, True):
            if self._out_of_effort or not self._fit(every, ending=ending):
                continue
            kept = every
            for each in reversed(every):
                rest = [other for other in kept if other is not each]
                kept = rest if not self._out_of_effort and self._fit(rest, ending=ending) else kept
            return next(self._try(kept, ending=ending, at_any_cost=True), None)
        return None

    def _try(
        self, chosen: list[WhatIf], *, ending: bool = False, at_any_cost: bool = False
    ) -> Iterator[Suggestion]:
        """Give the remedy if it works, with no more nodes put right than it takes."""
        if (self._out_of_effort and not at_any_cost) or not (
            fit := self._fit(chosen, ending=ending)
        ):
            return
        for at, each in enumerate(chosen):
            used = (
                [name for name in each.change.targets if name in fit.nodes] if each.repair else []
            )
            for name in reversed(used[1:] if len(used) <= _NODES_PRUNED else []):
                fewer = each.only_on([other for other in used if other != name])
                if better := self._fit([*chosen[:at], fewer, *chosen[at + 1 :]], ending=ending):
                    used, fit = list(fewer.change.targets), better
            if used:
                chosen = [*chosen[:at], each.only_on(used), *chosen[at + 1 :]]
        yield self._suggestion(chosen, fit)

    def _fewer_members(self) -> Iterator[Suggestion]:
        job = whole = self._edited([])
        for _ in range(_SHAPES_CUT):
            with self._index.trial() as trial:
                shortfall = self._planner.place(job.members, job.peers, trial)
                limits = () if shortfall else self._limit_raises(job)
            if shortfall is None:
                placed = sum(bool(pod.gang) for pod, _ in job.peers.placed)
                size, before = (len(each.pods) + placed for each in (job, whole))
                words = f"run it with {counted(size, 'pod')} in place of {before}"
                told = (each.worded_change for each in self._queue_fixes)
                yield Suggestion((*told, Change("fewer_pods", words, value=str(size)), *limits))
                return
            alike = [each for each in job.members if each[1] == shortfall.key]
            if self._out_of_effort or not 0 < shortfall.room < len(alike):
                return
            dropped = {pod.uid for pod, _ in alike[shortfall.room :]}
            job = Preemptor([each for each in job.members if each[0].uid not in dropped], job.peers)

    def _more_nodes(self, shortfall: Shortfall) -> Suggestion:
        shape, lacking = shortfall.key.shape, max(shortfall.wanted - shortfall.room, 1)
        others = [amount_of(name, size) for name, size in shape.requests if name in (CPU, MEMORY)]
        size = listed([each for each in (gpus_of(shape), *others) if each])
        label = shortfall.level or (
            self._job.topology_request.required if self._job.topology_request else ""
        )
        words = f"free or add nodes that it accepts, for {counted(lacking, 'more pod')}"
        words += f" of {size}" * bool(size) + f" in one {level_noun(label)}" * bool(label)
        change = Change("add_nodes", words, value=str(lacking))
        told, limits = (
            (each.worded_change for each in self._queue_fixes),
            self._limit_raises(self._edited([])),
        )
        return Suggestion((*told, change, *limits), checked=False)

    def _suggestion(self, chosen: Sequence[WhatIf], fit: _Fit) -> Suggestion:
        told = (each.worded_change for each in (*self._queue_fixes, *chosen))
        return Suggestion((*told, *fit.changes), checked=self._limits_known)

    def _fit(self, chosen: Sequence[WhatIf], *, ending: bool = False) -> _Fit | None:
        job, index = self._edited(chosen), self._index
        with self._assuming(chosen), index.trial() as trial:
            ended = None
            if short := self._planner.place(job.members, job.peers, trial):
                if (
                    not ending
                    or (short.wanted - short.room) * _EFFORT_PER_PLACE > self._effort_left
                ):
                    return None
                context = preemption_context(self._engine, self._now)
                ended = end_pods(
                    self._planner,
                    context,
                    job,
                    trial,
                    self._effort_left,
                    held=self._holds_as_running,
                )
                if not ended:
                    return None
            nodes = frozenset(index.holds[pod.uid].node for pod in job.pods)
            return _Fit((*([ended] if ended else ()), *self._limit_raises(job)), nodes)

    def _shortfall(self) -> Shortfall | None:
        job = self._edited([])
        with self._index.trial() as trial:
            return self._planner.place(job.members, job.peers, trial)

    def _limit_raises(self, job: Preemptor) -> tuple[Change, ...]:
        return tuple(limit_raises(self._engine.queues, job.pods)) if self._limits_known else ()

    def _edited(self, chosen: Sequence[WhatIf]) -> Preemptor:
        members, placed = list(self._job.members), list(self._job.peers.placed)
        for edit in (each.edit for each in (*self._queue_fixes, *chosen)):
            members = [
                (new := edit(pod), placement_key._replace(shape=new.shape))
                for pod, placement_key in members
            ]
            placed = [(edit(pod), node) for pod, node in placed]
        return Preemptor(members, Peers(placed, self._job.peers.waiting))

    @contextmanager
    def _assuming(self, chosen: Sequence[WhatIf]) -> Iterator[None]:
        with ExitStack() as stack:
            for each in chosen:
                stack.enter_context(each.assumed(self._index))
            yield

    @property
    def _effort_left(self) -> int:
        return self._version_limit - self._index.table.version

    @property
    def _out_of_effort(self) -> bool:
        return self._effort_left < 0
