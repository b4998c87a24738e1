"""The GangWaiting Event, which repeats on a queued gang's first member what /filter answers."""

from extender.engine.allocate.members import gang_refusal
from extender.model.refusal import Refusal
from extender.state.gangs import Gang, Staleness
from extender.state.state import SchedulerState
from extender.state.units import UnitPhase

_GAP_SECONDS = 5
_REPEAT_SECONDS = 1800
"""The API server drops an Event after an hour."""


def report_waiting_gangs(state: SchedulerState, now: float) -> None:
    for gang in state.store.gangs.values():
        if (timers := gang.staleness) is None:
            continue
        if gang.phase is not UnitPhase.QUEUED:
            timers.event_at = None
        elif timers.event_at is None:
            # Most gangs are complete and placed before this is over.
            timers.event_at = now + state.config.scheduler_lag_seconds
        elif now >= timers.event_at:
            timers.event_at = now + _GAP_SECONDS
            _report(state, gang, timers, now)


def _report(state: SchedulerState, gang: Gang, timers: Staleness, now: float) -> None:
    refusal = gang_refusal(state, gang)
    if not gang.pending or refusal.refusal is Refusal.GANG_QUEUED:
        return
    first = min(gang.pending.values(), key=lambda each: each.pod.rank).pod
    message = f"{gang.name}: {refusal.full_text}"
    if timers.last_event != first.uid + message or now >= timers.last_event_at + _REPEAT_SECONDS:
        timers.last_event, timers.last_event_at = first.uid + message, now
        state.warn(first, "GangWaiting", message, series=gang.key)
