"""Run a unit's search on a copy of the state if it is too long for the verbs to wait for.

`run_search` first tries in place, within a bound. Past that it leaves a `SearchOnCopy` action and
raises `SearchDeferred`, which ends the attempt. When the answer comes, the preemption round makes
the attempt again, and the same call returns it. No other search is made in between.

The answer is a decision as of the time of the copy. `outdated_plans.py` checks it against what has
happened since.
"""

import dataclasses
from enum import Enum, auto
from functools import partial
from typing import Protocol

from extender.engine.evict.outdated_plans import answer_of, brought_up_to_date
from extender.placement.key import Member
from extender.preemption.find import PreemptionPlan, SearchState
from extender.preemption.outline import PlanOutline
from extender.preemption.preemptor import Preemptor
from extender.state.actions import SearchOnCopy
from extender.state.large_searches import LargeSearch, SearchAnswer
from extender.state.state import SchedulerState
from extender.state.units import Unit

_EFFORT_PER_MEMBER = 30
"""About the least that a search takes."""
_MAX_TRIES, _MAX_SEARCHES = 3, 12
"""For one search, and for one attempt. After that it runs in place, or it might never end."""


class Purpose(Enum):
    """What a search is for."""

    EVICT = auto()
    RESERVE = auto()
    RESERVE_FOR_LATER_VICTIMS = auto()


class Find(Protocol):
    """A search, which leaves the state as it was."""

    def __call__(self, preemptor: Preemptor, search: SearchState) -> PreemptionPlan | None: ...


class SearchDeferred(Exception):  # noqa: N818
    """The attempt waits for a search on a copy."""


def is_search_running(state: SchedulerState) -> bool:
    """Say whether victims are being chosen or marked, so that no others may be chosen now."""
    return bool(state.large_searches.running or state.evictions.unmarked)


def run_search(
    state: SchedulerState,
    unit: Unit,
    purpose: Purpose,
    preemptor: Preemptor,
    find: Find,
    search: SearchState,
    now: float,
) -> PreemptionPlan | None:
    """Return what `find` finds. In an attempt of the preemption round, it may be deferred."""
    searches, bound = state.large_searches, state.config.search_effort_in_place
    key = (purpose, *(pod.uid for pod in preemptor.pods))
    sent = searches.sent.get(key)
    if searches.unit is not unit or (sent and sent.answer is None):
        return find(preemptor, search)
    if sent and (answer := sent.answer):
        search.update(answer.search)
        # The answer is read again if the attempt goes on to another search.
        answer.search.effort = 0
        if answer.outline is None:
            return None
        if purpose is not Purpose.EVICT:
            plan = _reservation_from(state, answer.outline, preemptor)
        elif _has_same_inputs(state, sent, preemptor):
            again = partial(find, search=search)
            plan = brought_up_to_date(state, unit.key, answer, preemptor, again, now)
        else:
            plan = None
        if plan:
            return plan
    elif len(preemptor.pods) * _EFFORT_PER_MEMBER < bound:
        bounded = dataclasses.replace(search, dead_ends=dict(search.dead_ends), max_effort=bound)
        plan = find(preemptor, bounded)
        if bounded.effort <= bound:
            search.update(bounded)
            return plan
    return _defer(state, key, preemptor, find, search)


def _defer(
    state: SchedulerState,
    key: tuple[object, ...],
    preemptor: Preemptor,
    find: Find,
    search: SearchState,
) -> PreemptionPlan | None:
    """Ask for a search on a copy, and raise. If there have been too many, search in place."""
    searches = state.large_searches
    tries = sent.tries if (sent := searches.sent.get(key)) else 0
    if tries >= _MAX_TRIES or len(searches.sent) >= _MAX_SEARCHES:
        return find(preemptor, search)
    searches.running = LargeSearch(list(preemptor.members), state.queues.version, tries + 1)
    searches.sent[key] = searches.running
    state.outbox.append(SearchOnCopy(partial(_search_on_copy, state, preemptor, find, search)))
    raise SearchDeferred


def _search_on_copy(
    state: SchedulerState, preemptor: Preemptor, find: Find, search: SearchState
) -> SearchAnswer:
    search = dataclasses.replace(search, effort=0)
    return answer_of(state, preemptor, find(preemptor, search), search)


def _reservation_from(
    state: SchedulerState, outline: PlanOutline, preemptor: Preemptor
) -> PreemptionPlan | None:
    """A reservation takes nothing from anyone, so all that it needs is that its nodes exist."""
    if outline.present.keys() - state.index.nodes.keys():
        return None
    return outline._replace(placeholders={}).as_plan(state.index, preemptor.pods)


def _has_same_inputs(state: SchedulerState, sent: LargeSearch, preemptor: Preemptor) -> bool:
    members, before = (list(map(_inputs, each.members)) for each in (preemptor, sent))
    return members == before and state.queues.version == sent.queues_version


def _inputs(member: Member) -> tuple[object, ...]:
    pod, key = member
    return key, pod.priority, pod.traits, pod.gang
