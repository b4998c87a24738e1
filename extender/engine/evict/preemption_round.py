"""The preemption round: try to make room for each queued unit, in fair order and within a budget.

A round begins every second while the cluster changes, and may take several cycles. For each unit it
tries, in this order: to place it as things are, to preempt, and to reserve against starvation.
"""

from functools import partial

from extender.engine.allocate.allocate import attempt_gang, may_start_alone, try_plan
from extender.engine.allocate.expected_members import give_up_restart
from extender.engine.allocate.first_claim import is_urgent
from extender.engine.allocate.scheduling_gate import backlog_admits
from extender.engine.allocate.starvation import reserve_if_starving
from extender.engine.evict.large_searches import SearchDeferred, is_search_running
from extender.engine.evict.preemption import preempt_for
from extender.engine.lifecycle import reclassify
from extender.placement.shortfall import Shortfall
from extender.preemption.prechecks import may_preempt
from extender.state.gangs import Gang
from extender.state.large_searches import LargeSearches, SearchAnswer
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.units import Unit

_ROUND_SECONDS = 1
_EFFORT_PER_UNIT = 12


def run_preemption_round(state: SchedulerState, now: float) -> None:
    queue, budget = state.scheduling_queue, state.preemption_budget
    gap = _ROUND_SECONDS if state.changed else budget.quiet_gap_seconds
    unthrottled = budget.round_at < state.evictions.throttled_until <= now
    if unthrottled or (now >= budget.round_at + gap and not queue.has_preemption_due):
        budget.round_at, budget.round_effort, state.changed = now, 0, False
        facts = (state.running_pods, state.fair_share, state.unix_time(now))
        has_idle = bool(state.protections.idle)
        queue.begin_preemption_round(lambda heads: may_preempt(heads, *facts) | has_idle)
    while budget.effort_left > 0 and not is_search_running(state):
        if (unit := queue.next_to_preempt()) is None:
            return
        effort_before = budget.effort_left
        budget.effort_left -= _EFFORT_PER_UNIT
        _attempt(state, unit, now)
        budget.round_effort += effort_before - budget.effort_left


def resume_attempt(state: SchedulerState, answer: SearchAnswer | None, now: float) -> None:
    """Go on with the round that waited for a search. With no answer, that is made in place."""
    searches = state.large_searches
    if not (searches.running and searches.unit):
        return
    searches.running.answer, searches.running = answer, None
    _attempt(state, searches.unit, now)
    run_preemption_round(state, now)


def _attempt(state: SchedulerState, unit: Unit, now: float) -> None:
    state.large_searches.unit = unit
    try:
        if unit.in_queue:
            unit.ensure_preemption()
            if isinstance(unit, Gang) and unit.starts_together:
                attempt_gang(state, unit, now, partial(_make_room, state, unit, now))
            elif isinstance(unit, PendingPod) and may_start_alone(state, unit, now):
                _make_room(state, unit, now, [unit])
    except SearchDeferred:
        pass
    finally:
        if not state.large_searches.running:
            state.large_searches = LargeSearches()


def _make_room(
    state: SchedulerState, unit: Unit, now: float, waiting: list[PendingPod]
) -> Shortfall | None:
    shortfall = try_plan(state, unit, waiting, now)
    if shortfall and reclassify(state, unit):
        return shortfall
    if shortfall is None or (shortfall.rejection and not shortfall.limit_exceeded):
        return shortfall
    # Pods are evicted only for what kube-scheduler has tried, and refuses for nothing but room.
    if any(each.pod.unresolvable for each in waiting):
        return shortfall
    if not any(each.was_tried for each in waiting):
        if is_urgent(state, unit, [each.pod for each in waiting]):
            reserve_if_starving(state, unit, waiting, shortfall, now)
        return shortfall
    if preempt_for(state, unit, waiting, now):
        return None
    if isinstance(unit, Gang):
        give_up_restart(state, unit)
    reserve_if_starving(state, unit, waiting, shortfall, now)
    if not (shortfall.rejection or shortfall.used_up_models or unit.ensure_preemption().attempts):
        may_ungate = backlog_admits(state, waiting[0].pod)
        state.scheduling_queue.found_no_victims(unit, may_ungate=may_ungate)
    return shortfall
