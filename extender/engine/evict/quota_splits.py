"""Resolve the deadlock of gangs that have each created some of their pods under a ResourceQuota.

None can create the rest, so none starts. The first of them that could be completed gets a *turn*:
the waiting pods of as many others as it takes are evicted, and the webhook denies their
replacements until it has all of its own. Those pods have no node, so no work is lost.
"""

from collections.abc import Sequence

from extender.engine.allocate.members import uncreated_members
from extender.engine.evict.causes import QUOTA_SPLIT
from extender.engine.evict.evictor import EvictionResult, evict
from extender.engine.evict.messages import comes_back, eviction
from extender.engine.ownership import waits_for_berth
from extender.model.pod import Pod
from extender.state.actions import Wake
from extender.state.gangs import Gang
from extender.state.resource_quotas import (
    QuotaAmounts,
    QuotaTurn,
    QuotaWait,
    replacement_keys,
    shortage_words,
)
from extender.state.state import SchedulerState
from extender.state.timers import doubled

_TURN_SECONDS, _MAX_PAUSE_SECONDS = 30, 3600


def resolve_quota_splits(state: SchedulerState, now: float) -> None:
    quotas = state.resource_quotas
    for namespace, turn in list(quotas.turns.items()):
        if not _follow_turn(state, turn, now):
            del quotas.turns[namespace]
    blocked, waits = _blocked_gangs(state), quotas.waits
    # A gang that yields is without pods for a while, and its count of turns must outlast that.
    quotas.waits = {
        key: each
        for key, each in waits.items()
        if each.turns and now < each.turn_at + _MAX_PAUSE_SECONDS
    }
    for gang in blocked:
        # A controller may be slow, and a quota's status may lag behind a deletion.
        quotas.waits[gang.key] = waits.get(gang.key) or QuotaWait(
            now + state.config.scheduler_lag_seconds
        )
    order = sorted(blocked, key=lambda each: (not each.running, each.rank))
    for gang in order:
        namespace = next(iter(blocked[gang]))[0].namespace
        if namespace in quotas.turns or now < quotas.waits[gang.key].turn_at:
            continue
        if pods := _pods_to_yield(state, blocked[gang], _rivals(state, gang, namespace, order)):
            _start_turn(state, gang, shortage_words(blocked[gang]), pods, now)


def _blocked_gangs(state: SchedulerState) -> dict[Gang, QuotaAmounts]:
    """Return the gangs whose other pods the quotas have no room for, with what each lacks."""
    quotas = state.resource_quotas
    gangs = state.store.gangs.values() if quotas.by_namespace else ()
    expecting = {
        each.example.gang.key
        for each in state.reservations.for_members.values()
        if each.example.gang
    }
    waiting = (each for each in gangs if each.in_queue or each.key in expecting)
    return {
        gang: short for gang in waiting if (short := quotas.lacking(uncreated_members(state, gang)))
    }


def _rivals(
    state: SchedulerState, gang: Gang, namespace: str, blocked: Sequence[Gang]
) -> list[list[Pod]]:
    """Return the waiting pods that may yield to a gang, job by job, the last in line first.

    Those are the other blocked gangs. If the gang runs, they are any jobs that do not.
    """
    waiting = (
        state.store.pending.values()
        if gang.running
        else [p for each in blocked for p in each.pending.values()]
    )
    jobs: dict[str, list[Pod]] = {}
    for pending in waiting:
        pod, theirs = pending.pod, state.store.gang_of(pending.pod)
        if pod.namespace != namespace or theirs is gang.root or (theirs and theirs.running):
            continue
        if waits_for_berth(state, pending) and pod.uid not in state.index.holds:
            jobs.setdefault(theirs.key if theirs else pod.uid, []).append(pod)
    replaced = (pods for pods in jobs.values() if all(map(comes_back, pods)))
    return sorted(replaced, key=lambda pods: min(pod.rank for pod in pods), reverse=True)


def _pods_to_yield(
    state: SchedulerState, lacking: QuotaAmounts, rivals: list[list[Pod]]
) -> list[Pod]:
    """Return the pods of the first rivals that together have what is lacking, if any do."""
    yielding: list[Pod] = []
    for pods in rivals:
        if (freed := state.resource_quotas.charge(pods)) & lacking:
            lacking = lacking - freed
            yielding += pods
    return [] if lacking else yielding


def _start_turn(
    state: SchedulerState, gang: Gang, shortage: str, pods: list[Pod], now: float
) -> None:
    """Give a gang its turn. If that is not enough, the next is another gang's."""
    quotas = state.resource_quotas
    why = f"gang {gang.name} is to create all of its pods first, as {shortage}"
    evictions = [eviction(pod, QUOTA_SPLIT.reason, why) for pod in pods]
    if evict(state, QUOTA_SPLIT, evictions, now) is EvictionResult.GRANTED:
        wait, until = quotas.waits[gang.key], now + _TURN_SECONDS
        wait.turn_at = until + doubled(_TURN_SECONDS, wait.turns, _MAX_PAUSE_SECONDS)
        wait.turns += 1
        yielding = {key for pod in pods for key in replacement_keys(pod)}
        quotas.turns[pods[0].namespace] = QuotaTurn(gang.key, yielding, why, until)


def _follow_turn(state: SchedulerState, turn: QuotaTurn, now: float) -> bool:
    """Say whether a turn goes on. That of a running gang lasts while it expects members."""
    gang = state.store.gangs.get(turn.gang_key)
    if (
        gang is None
        or (now >= turn.until and not gang.running)
        or not uncreated_members(state, gang)
    ):
        return False
    if gang.pending and now >= turn.wake_at:
        # A change to one of its pods ends its controller's back-off.
        turn.wake_at = now + state.config.scheduler_lag_seconds / 2
        state.outbox.append(Wake(next(iter(gang.pending.values())).pod))
    return True
