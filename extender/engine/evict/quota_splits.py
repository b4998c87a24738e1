"""Resolve the deadlock of gangs that have each created some of their pods under a ResourceQuota.

None can create the rest, so none starts. The first of them that could be completed gets a *turn*:
the waiting pods of as many others as it takes are evicted, and the webhook denies their
replacements until it has all of its own. Those pods have no node, so no work is lost.
"""

from collections import Counter
from collections.abc import Sequence

from extender.engine.allocate.members import is_complete, largest_pending
from extender.engine.evict.causes import QUOTA_SPLIT
from extender.engine.evict.evictor import EvictionResult, evict
from extender.engine.evict.messages import comes_back, eviction
from extender.state.actions import Wake
from extender.state.gangs import Gang
from extender.state.resource_quotas import QuotaTurn
from extender.state.state import SchedulerState

_TURN_SECONDS = 30

_Amounts = Counter[tuple[str, str]]
"""By the quota's UID and the item's key."""


def resolve_quota_splits(state: SchedulerState, now: float) -> None:
    quotas = state.resource_quotas
    for namespace, turn in list(quotas.turns.items()):
        if not _follow_turn(state, turn, now):
            del quotas.turns[namespace]
    blocked: dict[str, list[Gang]] = {}
    for gang in state.store.gangs.values() if quotas.by_namespace else ():
        if _is_blocked(state, gang):
            blocked.setdefault(largest_pending(gang).namespace, []).append(gang)
    for namespace in sorted(blocked.keys() - quotas.turns.keys()):
        gangs = sorted(blocked[namespace], key=lambda gang: (not gang.running, gang.rank))
        for gang in gangs:
            if yielding := _gangs_to_yield(state, gang, gangs):
                _start_turn(state, gang, yielding, now)
                break


def _is_blocked(state: SchedulerState, gang: Gang) -> bool:
    """Say whether a gang lacks pods for want of quota, and has waited long enough to say so."""
    if not (gang.in_queue and gang.pending and gang.staleness and gang.staleness.last_event):
        return False
    is_full = bool(state.resource_quotas.refusal_words(largest_pending(gang)))
    return is_full and not is_complete(gang)


def _gangs_to_yield(state: SchedulerState, first: Gang, gangs: Sequence[Gang]) -> list[Gang]:
    """Return the last gangs whose waiting pods have what one lacks, if they have enough."""
    missing = max(first.min_available.pods - first.started - len(first.pending), 1)
    items = state.resource_quotas.items_for(largest_pending(first))
    lacking = +_Amounts(
        {(quota.uid, item.key): missing * n - item.left for quota, item, n in items}
    )
    yielding = []
    for gang in reversed(gangs):
        pods = [each.pod for each in gang.pending.values()]
        if (
            not lacking
            or gang.root is first.root
            or gang.root.running
            or not all(map(comes_back, pods))
        ):
            continue
        freed = _Amounts()
        for pod in pods:
            freed.update(
                {(q.uid, item.key): n for q, item, n in state.resource_quotas.items_for(pod)}
            )
        if freed & lacking:
            lacking -= freed
            yielding.append(gang)
    return [] if lacking else yielding


def _start_turn(state: SchedulerState, gang: Gang, yielding: Sequence[Gang], now: float) -> None:
    first, quotas = largest_pending(gang), state.resource_quotas
    why = f"{quotas.refusal_words(first)}, so gang {gang.name} is to create all of its pods first"
    pods = [each.pod for other in yielding for each in other.pending.values()]
    result = evict(
        state, QUOTA_SPLIT, [eviction(pod, QUOTA_SPLIT.reason, why) for pod in pods], now
    )
    if result is EvictionResult.GRANTED:
        names = {other.root.name for other in yielding}
        quotas.turns[first.namespace] = QuotaTurn(gang.key, names, why, now + _TURN_SECONDS)


def _follow_turn(state: SchedulerState, turn: QuotaTurn, now: float) -> bool:
    """Say whether a turn goes on. A change to a pod ends its controller's back-off."""
    gang = state.store.gangs.get(turn.gang_key)
    if gang is None or not gang.pending or is_complete(gang) or now >= turn.until:
        return False
    if now >= turn.wake_at:
        turn.wake_at = now + state.config.scheduler_lag_seconds / 2
        state.outbox.append(Wake(largest_pending(gang)))
    return True
