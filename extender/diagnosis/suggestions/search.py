"""Search for the changes that would let a waiting job start.

`diagnose.py` calls this for a job that found no room. Each candidate change is assumed, the planner
places the job in a trial, and the trial is undone. What the job's owner can do alone comes first:

1. relax one of the job's requirements, or cut a request modestly;
2. end the owner's other pods;
3. run fewer members, or cut a request deeply;
4. several of those together, if none is enough alone.

Then comes what the owner must ask for:

5. an operator repairs a node, provides a volume, or raises a limit;
6. other users end pods that no quota guarantees;
7. several of all those together, if none is enough alone;
8. an operator adds nodes, which no trial can check;
9. other users end pods that are within their quota.

The search stops when it has written to the index as often as its `Depth` allows.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from extender.diagnosis.funnel import Funnel
from extender.diagnosis.messages.words import counted
from extender.diagnosis.result import Actor, Change, Depth, Suggestion
from extender.diagnosis.suggestions.claims import claim_fixes, lost_volumes, new_volumes
from extender.diagnosis.suggestions.new_nodes import new_nodes
from extender.diagnosis.suggestions.owners import Ownership, OwnPods, own_pods_of
from extender.diagnosis.suggestions.queues import (
    QueueFix,
    as_preemptible,
    limit_raises,
    other_queue,
    queue_fix,
)
from extender.diagnosis.suggestions.requests import (
    capped_to_largest_node,
    is_worth_suggesting,
    reduced_requests,
)
from extender.diagnosis.suggestions.victims import end_pods
from extender.diagnosis.suggestions.what_if import WhatIf, what_ifs
from extender.engine.evict.context import preemption_context
from extender.engine.evict.vouching import unevaluated_constraint
from extender.index.cluster import Trial
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import members_of
from extender.placement.planner import Planner
from extender.placement.shortfall import Shortfall
from extender.preemption.preemptor import Preemptor
from extender.state.state import SchedulerState

_NODES_PRUNED = 8
"""A repair of up to so many nodes is tried again without each of them."""
_SHAPES_CUT = 3
"""A smaller gang may drop members of up to so many shapes."""
_EFFORT_PER_PLACE = 60
"""About what it takes to find the pods whose end would give one member its place."""


class _Fit(NamedTuple):
    """A trial in which the job was placed."""

    changes: tuple[Change, ...]
    """What it took beside the what-ifs: pods to end, and limits to raise."""
    nodes: frozenset[str]


def find_suggestions(
    state: SchedulerState,
    job: Preemptor,
    shortfall: Shortfall,
    funnel: Funnel,
    now: float,
    depth: Depth,
) -> list[Suggestion]:
    """Return as many suggestions as the depth allows, the owner's own first."""
    if not depth.suggestions:
        return []

    def search(fix: QueueFix | None) -> Iterator[Suggestion]:
        return _SuggestionSearch(state, job, shortfall, fix, now, depth.effort).run(funnel)

    queues, fix, found = state.queues, None, list[Suggestion]()
    if shortfall.rejection and any(map(queues.rejection, job.pods)):
        fix = queue_fix(queues, job.pods)
        if fix.what_if.change.by is Actor.OPERATOR and (other := other_queue(queues, job.pods)):
            found += (each for each in islice(search(other), 1) if not each.needs_help)
    return [*found, *islice(search(fix), depth.suggestions - len(found))]


def _owners_first(suggestions: Iterable[Suggestion]) -> Iterator[Suggestion]:
    """Put off those that need help after all, as with a limit that must also be raised."""
    later = []
    for each in suggestions:
        if each.needs_help:
            later.append(each)
        else:
            yield each
    yield from later


class _SuggestionSearch:
    """One search, for one job.

    The planner ignores queues here. Any limits that a placement exceeds become further changes.
    """

    def __init__(
        self,
        state: SchedulerState,
        job: Preemptor,
        shortfall: Shortfall,
        fix: QueueFix | None,
        now: float,
        effort: int,
    ) -> None:
        self._state, self._index, self._now = state, state.index, now
        self._planner = state.planner.without_queues()
        self._job = job
        self._prerequisites: list[WhatIf] = []
        """Part of every suggestion: what mends the job's claims, and gets a queue to take it."""
        self._limits_known = True
        if shortfall.key.claim_refusal:
            self._prerequisites += claim_fixes(self._index.storage, job.pods)
        self._prerequisites += lost_volumes(self._index, job.pods)
        if fix:
            self._prerequisites.append(fix.what_if)
            self._limits_known = fix.limits_known
        self._is_evaluated = not any(unevaluated_constraint(state, pod) for pod in job.pods)
        self._version_limit = self._index.table.version + effort
        self._has_found = False
        """Some trial has given a suggestion."""
        self._fewest_ended = math.inf
        """The number of pods in the best suggestion so far that only ends pods."""

    def run(self, funnel: Funnel) -> Iterator[Suggestion]:
        shortfall = self._shortfall()
        if shortfall is None:
            yield from self._queue_suggestions()
            return
        job = self._edited([])
        if shortfall.key != funnel.key or self._prerequisites:
            funnel = Funnel(self._state, job.example(shortfall.key), shortfall.key, job.peers)
        volumes = new_volumes(self._index.storage, job.pods, funnel)
        candidates = [*what_ifs(self._index, job, funnel), *volumes]
        capped = list(capped_to_largest_node(job, funnel)) if len(funnel.rows) else []
        own = [each for each in candidates if each.change.by is Actor.OWNER]
        repairs = [each for each in candidates if each.change.by is not Actor.OWNER]
        yield from _owners_first(self._owners_changes(own, capped, funnel, shortfall))
        yield from self._single_changes(repairs, funnel)
        yield from self._ending_alone(Ownership.OTHERS)
        if not self._has_found:
            endings = (None, Ownership.OTHERS) if repairs else (Ownership.OTHERS,)
            yield from self._combined_changes([*own, *capped, *repairs], endings)
        # A Reservation that names no amount might take the new nodes too.
        if all(each.spec.gpus for each in self._state.advance_reservations.closing(funnel.pod)):
            yield from self._more_nodes(job, shortfall, funnel)
        if not self._has_found:
            yield from self._ending_alone(Ownership.GUARANTEED)

    def _queue_suggestions(self) -> Iterator[Suggestion]:
        """Yield the suggestions for a job with room, which only its claims or its queue stop."""
        if not (fit := self._fit([])):
            return
        if any(each.action == "raise_quota" for each in fit.changes):
            preemptible = as_preemptible(self._job.pods)
            borrowed = self._fit([preemptible])
            if borrowed and not borrowed.changes:
                yield self._suggestion([preemptible], borrowed)
        may_end = bool(fit.changes and not self._prerequisites)
        if own := may_end and self._ending_under_limit(Ownership.OWN):
            yield own
        yield self._suggestion([], fit)
        for up_to in (Ownership.OTHERS, Ownership.GUARANTEED) if may_end and not own else ():
            if others := self._ending_under_limit(up_to):
                yield others
                return

    def _ending_under_limit(self, up_to: Ownership) -> Suggestion | None:
        with self._index.trial() as trial:
            changes = self._end_pods(self._state.planner, self._job, trial, up_to)
        return Suggestion(tuple(changes)) if changes else None

    def _owners_changes(
        self, candidates: list[WhatIf], capped: list[WhatIf], funnel: Funnel, shortfall: Shortfall
    ) -> Iterator[Suggestion]:
        yield from self._single_changes(candidates, funnel)
        if self._out_of_effort:
            cuts = []
        else:
            cuts = list(reduced_requests(self._planner, self._edited([]), shortfall))
        for each in (cut.what_if for cut in cuts if cut.modest):
            yield from self._try([each])
        yield from self._ending_alone(Ownership.OWN)
        yield from self._fewer_members()
        for each in (cut.what_if for cut in cuts if not cut.modest):
            yield from self._try([each])
        if not self._has_found:
            yield from self._combined_changes([*candidates, *capped], (None, Ownership.OWN))

    def _single_changes(self, candidates: list[WhatIf], funnel: Funnel) -> Iterator[Suggestion]:
        for each in candidates:
            if not each.cures or funnel.has(*each.cures):
                yield from self._try([each])

    def _ending_alone(self, up_to: Ownership) -> Iterator[Suggestion]:
        """Yield the end of some pods, unless an earlier suggestion ends no more than that."""
        for found in self._try([], up_to) if self._fewest_ended > 1 else ():
            ended = sum(len(each.targets) for each in found.changes if each.action == "end_pods")
            if ended < self._fewest_ended:
                self._fewest_ended = ended
                yield found

    def _combined_changes(
        self, candidates: list[WhatIf], endings: Sequence[Ownership | None]
    ) -> Iterator[Suggestion]:
        """Assume all changes, then drop each that is not needed, the last first."""
        for ending in endings if candidates else ():
            if self._out_of_effort or not self._fit(candidates, ending):
                continue
            kept = candidates
            for each in reversed(candidates):
                rest = [other for other in kept if other is not each]
                if not self._out_of_effort and self._fit(rest, ending):
                    kept = rest
            yield from self._try(kept, ending, at_any_cost=True)
            return

    def _try(
        self, chosen: list[WhatIf], ending: Ownership | None = None, *, at_any_cost: bool = False
    ) -> Iterator[Suggestion]:
        """Yield the suggestion if it works, with no more nodes repaired than it takes."""
        if self._out_of_effort and not at_any_cost:
            return
        if not (fit := self._fit(chosen, ending)):
            return
        for at, each in enumerate(chosen):
            if not each.repair:
                continue
            used = [name for name in each.change.targets if name in fit.nodes]
            for name in reversed(used[1:] if len(used) <= _NODES_PRUNED else []):
                fewer = each.only_on([other for other in used if other != name])
                if better := self._fit([*chosen[:at], fewer, *chosen[at + 1 :]], ending):
                    used, fit = list(fewer.change.targets), better
            if used:
                chosen = [*chosen[:at], each.only_on(used), *chosen[at + 1 :]]
        self._has_found = True
        yield self._suggestion(chosen, fit)

    def _fewer_members(self) -> Iterator[Suggestion]:
        job = whole = self._edited([])
        for _ in range(_SHAPES_CUT):
            with self._index.trial() as trial:
                shortfall = self._planner.place(job.members, job.peers, trial)
                limits = () if shortfall else self._limit_raises(job)
            if shortfall is None:
                placed = sum(1 for pod, _ in job.peers.placed if pod.gang)
                size, before = (len(each.pods) + placed for each in (job, whole))
                if not is_worth_suggesting(size, before):
                    return
                self._has_found = True
                words = f"run it with {counted(size, 'pod')} in place of {before}"
                change = Change("fewer_pods", words, value=str(size))
                yield self._suggestion([], _Fit((change, *limits), frozenset()))
                return
            alike = [each for each in job.members if each[1] == shortfall.key]
            if self._out_of_effort or not 0 < shortfall.room < len(alike):
                return
            if any(
                key.shape == shortfall.key.shape and key.volumes != shortfall.key.volumes
                for key in job.keys
            ):
                # A smaller size would not drop just the members with these volumes.
                return
            dropped = {pod.uid for pod, _ in alike[shortfall.room :]}
            job = Preemptor([each for each in job.members if each[0].uid not in dropped], job.peers)

    def _more_nodes(
        self, job: Preemptor, shortfall: Shortfall, funnel: Funnel
    ) -> Iterator[Suggestion]:
        level = shortfall.level or (job.topology_request.required if job.topology_request else "")
        if change := new_nodes(self._state, shortfall, funnel, level):
            fit = _Fit((change, *self._limit_raises(job)), frozenset())
            yield self._suggestion([], fit)._replace(checked=False)

    def _suggestion(self, chosen: Sequence[WhatIf], fit: _Fit) -> Suggestion:
        assumed = (*self._prerequisites, *chosen)
        worded = (each.worded_change(fit.nodes) for each in assumed)
        checked = self._limits_known and self._is_evaluated and all(e.checked for e in assumed)
        return Suggestion((*worded, *fit.changes), checked)

    def _fit(self, chosen: Sequence[WhatIf], ending: Ownership | None = None) -> _Fit | None:
        """Place the job with these changes assumed. Pods up to the class `ending` may end."""
        index = self._index
        with self._assuming(chosen), index.trial() as trial:
            job, changes = self._edited(chosen), list[Change]()
            if short := self._planner.place(job.members, job.peers, trial):
                effort = (short.wanted - short.room) * _EFFORT_PER_PLACE
                if ending is None or effort > self._effort_left:
                    return None
                if not (changes := self._end_pods(self._planner, job, trial, ending)):
                    return None
            nodes = frozenset(index.holds[pod.uid].node for pod in job.pods)
            return _Fit((*changes, *self._limit_raises(job)), nodes)

    def _end_pods(
        self, planner: Planner, job: Preemptor, trial: Trial, up_to: Ownership
    ) -> list[Change]:
        context = preemption_context(self._state, self._now)
        return end_pods(planner, context, job, trial, self._effort_left, up_to, self._own_pods)

    def _shortfall(self) -> Shortfall | None:
        job = self._edited([])
        with self._index.trial() as trial:
            return self._planner.place(job.members, job.peers, trial)

    def _limit_raises(self, job: Preemptor) -> tuple[Change, ...]:
        return tuple(limit_raises(self._state.queues, job.pods)) if self._limits_known else ()

    def _edited(self, chosen: Sequence[WhatIf]) -> Preemptor:
        """Return the job with the prerequisites and these changes made to its pods."""
        members, placed = list(self._job.members), list(self._job.peers.placed)
        for edit in (each.edit for each in (*self._prerequisites, *chosen)):
            members = members_of(self._index, [(edit(pod), key.withheld) for pod, key in members])
            placed = [(edit(pod), node) for pod, node in placed]
        return Preemptor(members, Peers(placed, self._job.peers.waiting))

    @contextmanager
    def _assuming(self, chosen: Sequence[WhatIf]) -> Iterator[None]:
        with ExitStack() as stack:
            for each in chosen:
                stack.enter_context(each.assumed(self._index))
            yield

    @cached_property
    def _own_pods(self) -> OwnPods:
        return own_pods_of(self._index, self._job.pods[0])

    @property
    def _effort_left(self) -> int:
        return self._version_limit - self._index.table.version

    @property
    def _out_of_effort(self) -> bool:
        return self._effort_left < 0
