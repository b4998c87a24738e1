"""Seek room for the waiters that do not fit, in fair order and at a bounded cost."""

from collections.abc import Sequence
from functools import partial

from extender.engine.gangs import Pending
from extender.engine.making_room import make_room
from extender.engine.starvation import collect
from extender.engine.state import Engine
from extender.engine.waiters import attempt_gang, try_plan
from extender.eviction.hopes import hopeful
from extender.model.pod import Rank
from extender.placement.shortfall import Shortfall

_ROUND_SECONDS, _QUIET_ROUND_SECONDS = 1, 5
_EFFORT_PER_SECOND, _EFFORT_SAVED = 4000, 1000
"""About a tenth of a core, and of that a quarter of a second's worth at once."""
_EFFORT_PER_HEARING = 12


def hold_hearings(engine: Engine, now: float) -> None:
    backlog = engine.backlog
    earned = (now - engine.heard_at) * _EFFORT_PER_SECOND
    engine.effort_left, engine.heard_at = min(engine.effort_left + earned, _EFFORT_SAVED), now
    gap = _ROUND_SECONDS if engine.stirred else _QUIET_ROUND_SECONDS
    unthrottled = engine.round_at < engine.docket.throttled_until <= now
    if unthrottled or (now >= engine.round_at + gap and not backlog.has_unheard):
        engine.round_at, engine.stirred = now, False
        backlog.begin_hearings(lambda heads: hopeful(heads, engine.tenants, engine.fairness))
    while engine.effort_left > 0 and (key := backlog.next_unheard()):
        engine.effort_left -= _EFFORT_PER_HEARING
        if gang := engine.roster.gangs.get(key):
            if gang.forming:
                attempt_gang(engine, gang, now, partial(_hear, engine, key, gang.rank, now=now))
        elif not engine.backed_off(key, now):
            pending = engine.roster.pending[key]
            if not engine.roster.unstarted_gang_of(pending.pod):
                _hear(engine, key, pending.pod.rank, [pending], now=now)


def _hear(
    engine: Engine, key: str, rank: Rank, waiting: Sequence[Pending], *, now: float
) -> Shortfall | None:
    shortfall = try_plan(engine, key, rank, waiting, now)
    if shortfall is None or (shortfall.barred and not shortfall.excess):
        return shortfall
    # Room is made only for what kube-scheduler has tried, and refuses for nothing else.
    tried = any(each.was_tried for each in waiting)
    if not tried or any(each.pod.lacks_more_than_room for each in waiting):
        return shortfall
    if make_room(engine, key, rank, waiting, now):
        return None
    collect(engine, key, waiting, shortfall, now)
    if not (shortfall.barred or shortfall.used_up or engine.docket.cases[key].strikes):
        engine.backlog.was_heard_in_vain(key)
    return shortfall
