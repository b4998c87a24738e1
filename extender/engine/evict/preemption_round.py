"""Seek room for the waiters that do not fit, in fair order and at a bounded cost."""

from collections.abc import Sequence
from functools import partial

from extender.engine.allocate.allocate import attempt_gang, try_plan
from extender.engine.allocate.starvation import reserve_if_starving
from extender.engine.evict.preemption import preempt_for
from extender.model.pod import Rank
from extender.placement.shortfall import Shortfall
from extender.preemption.prechecks import may_preempt
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState

_ROUND_SECONDS, _QUIET_ROUND_SECONDS = 1, 5
_EFFORT_PER_SECOND, _EFFORT_SAVED = 4000, 1000
"""About a tenth of a core, and of that a quarter of a second's worth at once."""
_EFFORT_PER_HEARING = 12


def run_preemption_round(state: SchedulerState, now: float) -> None:
    scheduling_queue = state.scheduling_queue
    earned = (now - state.heard_at) * _EFFORT_PER_SECOND
    state.effort_left, state.heard_at = min(state.effort_left + earned, _EFFORT_SAVED), now
    gap = _ROUND_SECONDS if state.changed else _QUIET_ROUND_SECONDS
    unthrottled = state.round_at < state.evictions.throttled_until <= now
    if unthrottled or (now >= state.round_at + gap and not scheduling_queue.has_preemption_due):
        state.round_at, state.changed = now, False
        scheduling_queue.begin_preemption_round(
            lambda heads: may_preempt(heads, state.running_pods, state.fair_share)
        )
    while state.effort_left > 0 and (key := scheduling_queue.next_to_preempt()):
        state.effort_left -= _EFFORT_PER_HEARING
        if gang := state.store.gangs.get(key):
            if gang.starts_together:
                attempt_gang(state, gang, now, partial(_hear, state, key, gang.rank, now=now))
        elif not state.backed_off(key, now):
            pending = state.store.pending[key]
            if not state.store.unstarted_gang_of(pending.pod):
                _hear(state, key, pending.pod.rank, [pending], now=now)


def _hear(
    state: SchedulerState, key: str, rank: Rank, waiting: Sequence[QueuedPod], *, now: float
) -> Shortfall | None:
    shortfall = try_plan(state, key, rank, waiting, now)
    if shortfall is None or (shortfall.rejection and not shortfall.limit_exceeded):
        return shortfall
    # Room is made only for what kube-scheduler has tried, and refuses for nothing else.
    tried = any(each.was_tried for each in waiting)
    if not tried or any(each.pod.unresolvable for each in waiting):
        return shortfall
    if preempt_for(state, key, rank, waiting, now):
        return None
    reserve_if_starving(state, key, waiting, shortfall, now)
    if not (shortfall.rejection or shortfall.used_up_models or state.evictions.cases[key].attempts):
        state.scheduling_queue.found_no_victims(key)
    return shortfall
