"""Evict the gangs that have run below their minimum for longer than their grace period.

A gang is evicted whole or not at all, and not while room for its missing members is on its way. Its
own room is then kept until its pods are back.

A gang with a pod that might not come back is not evicted here. It is marked in
`Protections.stale`, and goes only if a victim search finds that another job could then start.
"""

import math
from dataclasses import replace

from extender.engine.allocate.expected_members import expect_restart, keep_room
from extender.engine.allocate.members import gang_refusal, unknown_level
from extender.engine.evict.causes import STALE_GANG
from extender.engine.evict.eligibility import THROTTLED
from extender.engine.evict.evictor import EvictionResult, evict
from extender.engine.evict.messages import comes_back, eviction, recovery_words, stale_words
from extender.engine.evict.replacements import REPLACEMENT_SECONDS
from extender.engine.missing_metrics import blocked_by_missing_metrics
from extender.engine.ownership import evictable_members
from extender.index.allocations import AllocationState
from extender.model.pod import Pod, all_batch
from extender.model.refusal import Refusal
from extender.state.config import EvictionMode
from extender.state.gangs import Gang, Staleness
from extender.state.state import SchedulerState

_RETRY_SECONDS = 5


def evict_stale_gangs(state: SchedulerState, now: float) -> None:
    """Evict the overdue gangs, last in rank first."""
    short: dict[Gang, Staleness] = {}
    for gang in state.store.gangs.values():
        if gang.staleness and state.watches_live and _runs_short(state, gang):
            short[gang] = gang.staleness
        elif gang.staleness:
            gang.staleness.since, gang.staleness.evict_at = None, 0
    stale: dict[str, float] = {}
    for gang in sorted(short, key=lambda gang: gang.rank, reverse=True):
        grace = _grace_seconds(state, gang)
        if now < _deadline(state, short[gang], grace, now) or _may_yet_complete(state, gang, now):
            continue
        members = evictable_members(state, gang.running.values())
        victims = [pod for pod in members if pod.uid not in state.protections.pending_evictions]
        if protector := _protector(state, victims, now):
            _report_protected(state, gang, short[gang], victims, protector)
            continue
        if all(map(comes_back, victims)):
            _evict_gang(state, gang, victims, short, now)
            continue
        stale |= dict.fromkeys((pod.uid for pod in victims), grace)
        if victims[0].uid not in state.protections.stale:
            _report_kept(state, gang, victims, grace)
    state.changed |= stale != state.protections.stale
    state.protections.stale = stale


def _evict_gang(
    state: SchedulerState, gang: Gang, victims: list[Pod], short: dict[Gang, Staleness], now: float
) -> None:
    """Evict a gang, and restart the grace of the others that its room may complete.

    Two gangs that block each other would otherwise both start over, again and again.
    """
    for other, timers in short.items() if victims and not short[gang].evict_at else ():
        lacks_room = other.last_refusal and other.last_refusal.refusal is Refusal.GANG_DOES_NOT_FIT
        if other is not gang and lacks_room and not timers.evict_at:
            timers.since = now
    short[gang].evict_at = now + _RETRY_SECONDS
    if victims:
        why = stale_words(gang.name, _grace_seconds(state, gang))
        why += f": {gang_refusal(state, gang).full_text}"
        evictions = [eviction(pod, STALE_GANG.reason, why) for pod in victims]
        if evict(state, STALE_GANG, evictions, now) is EvictionResult.GRANTED and not gang.parent:
            keep_room(state, victims, now)
            expect_restart(state, victims[0], REPLACEMENT_SECONDS, now)


def staleness_note(state: SchedulerState, gang: Gang, now: float) -> str:
    """Warn of what will become of a gang that runs below its minimum, or return ""."""
    if not (gang.staleness and _runs_short(state, gang)):
        return ""
    words, grace = f"gang {gang.name} runs below its minimum", _grace_seconds(state, gang)
    members = evictable_members(state, gang.running.values())
    if grace == math.inf or not members or state.config.evictions is not EvictionMode.ENABLED:
        return f"{words}, and is left running"
    if _may_yet_complete(state, gang, now):
        return f"{words}, and is kept, as room for what it lacks is on its way"
    if protector := _protector(state, members, now):
        return f"{words}, and is kept, as it is protected by {protector}"
    if not all(map(comes_back, members)):
        return f"{words}; after {grace:g} s of that, it is evicted if another job can then start"
    left = max(_deadline(state, replace(gang.staleness), grace, now) - now, 0)
    held = "" if gang.parent else ", and keeps their room for its restart"
    return f"{words}; unless that changes, Berth evicts the rest of it in {left:.0f} s{held}"


def _protector(state: SchedulerState, members: list[Pod], now: float) -> str:
    protections, unix_time = state.protections, state.unix_time(now)
    return protections.blocking_reason(members, protections.spent(unix_time), unix_time)


def _runs_short(state: SchedulerState, gang: Gang) -> bool:
    """Say whether a gang runs below the minimum that it started under, and is not just finishing.

    A raised minimum, a mistyped level or an outage of telemetry costs the running members nothing.
    Nor is a service evicted for being in a gang with batch work.
    """
    if not (gang.running and gang.starts_together) or gang.blocked_by or not gang.has_lost_members:
        return False
    if unknown_level(state, gang.topology_requests):
        return False
    if gang.has_had_batch and not all_batch(gang.running.values()):
        return False
    if blocked_by_missing_metrics(state, (each.pod for each in gang.pending.values())):
        return False
    running = (each for each in gang.tree() if each.running)
    return not gang.finishing and all(each.spec in each.running_specs for each in running)


def _grace_seconds(state: SchedulerState, gang: Gang) -> float:
    own = (pod.gang.grace_seconds for pod in gang.running.values() if pod.gang)
    return max(state.config.gang_grace_seconds if each is None else each for each in own)


def _deadline(state: SchedulerState, timers: Staleness, grace: float, now: float) -> float:
    """Return when to evict. The grace runs from when a terminating member is gone, or should be."""
    leaving = {uid: each for uid, each in timers.leaving.items() if uid in state.store.pods}
    if timers.since is None or (leaving != timers.leaving and not timers.evict_at):
        timers.since, timers.leaving = now, leaving
    return timers.evict_at or timers.since + grace + max(leaving.values(), default=0)


def _may_yet_complete(state: SchedulerState, gang: Gang, now: float) -> bool:
    """Say whether it has holds, or victims that only time keeps from being evicted.

    Once it has been backed off, only a Binding under way counts as a hold.
    """
    holds, reservation = state.index.holds, state.reservations.starving.get(gang.key)
    if reservation and state.unix_time(now) < reservation.victims_due_at + _RETRY_SECONDS:
        return True
    if (failure := state.start_failures.by_gang.get(gang.root.name)) and failure.avoided:
        return True
    is_throttled = gang.preemption and gang.preemption.note == THROTTLED
    if is_throttled and now < state.evictions.throttled_until + _RETRY_SECONDS:
        return True
    states = {holds[uid].state for uid in gang.pending if uid in holds}
    return AllocationState.BINDING in states or (bool(states) and gang.backoff is None)


def _report_protected(
    state: SchedulerState, gang: Gang, timers: Staleness, members: list[Pod], protector: str
) -> None:
    if timers.protector != protector:
        timers.protector, words = protector, stale_words(gang.name, _grace_seconds(state, gang))
        message = f"{words}; none of its pods is evicted, as they are protected by {protector}"
        state.warn(members[0], "GangNotEvicted", message, gang.key)


def _report_kept(state: SchedulerState, gang: Gang, members: list[Pod], grace: float) -> None:
    pod = max(members, key=lambda each: each.traits.if_evicted.recovery)
    message = f"{stale_words(gang.name, grace)}; this pod is evicted only if another job can then"
    state.warn(pod, "GangNotEvicted", f"{message} start, since {recovery_words(pod)}", gang.key)
