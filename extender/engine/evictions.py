"""The one way in which a pod is made to go: the switch, the cap, and what follows."""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec.structs import replace

from extender.engine.actions import Evict, Eviction, Reattach, Report
from extender.engine.config import EvictionMode
from extender.engine.docket import Departed
from extender.engine.journal import Deed
from extender.engine.state import Engine
from extender.eviction.guards import is_shielded
from extender.eviction.jobs import ghost_of
from extender.model.pod import Pod
from extender.model.tenure import Recovery

DRY_RUN = "EvictionDryRun"

_REFUSAL_SECONDS, _REATTACH_SECONDS = 30, 5
_DEMAND_SECONDS = 20
REPLACEMENT_SECONDS = 90
"""How long a pod that has gone still counts as wanted, and how long room is kept if it moves."""


class Verdict(Enum):
    GRANTED = auto()
    REHEARSED = auto()
    THROTTLED = auto()
    DENIED = auto()


def permit(
    engine: Engine, evictions: Sequence[Eviction], now: float, *, awaited: bool = True
) -> Verdict:
    """Allow all of these or none, and count them. If a pod awaits them, no others pass them."""
    docket, mode, unix_time = engine.docket, engine.config.evictions, engine.unix_time(now)
    if mode is EvictionMode.DISABLED or any(is_shielded(each.pod, unix_time) for each in evictions):
        return Verdict.DENIED
    if now < docket.throttled_until:
        return Verdict.THROTTLED
    if (at := docket.allows_at(len(evictions), now)) > now:
        docket.throttled_until = at if awaited else docket.throttled_until
        return Verdict.THROTTLED
    deed = Deed.EVICTED if mode is EvictionMode.ENABLED else Deed.REHEARSED
    for each in evictions:
        docket.count(each.pod.uid, now)
        engine.journal.note(unix_time, deed, *each)
    if mode is EvictionMode.ENABLED:
        return Verdict.GRANTED
    for pod, reason, message in evictions:
        words = f"would be evicted ({reason}), but this is a dry run: {message}"
        engine.outbox.append(Report(pod, DRY_RUN, words, series=pod.uid))
    return Verdict.REHEARSED


def evict(engine: Engine, evictions: Sequence[Eviction], now: float, *, together: bool) -> Verdict:
    """With `together`, none goes unless the API server would let each go."""
    if not engine.docket.fresh:
        return Verdict.DENIED
    verdict = permit(engine, evictions, now, awaited=together)
    if verdict is Verdict.GRANTED:
        _take_as_leaving(engine, evictions, now)
        engine.outbox.append(Evict(tuple(evictions), together))
    return verdict


def leave_to_scheduler(engine: Engine, evictions: Sequence[Eviction], now: float) -> Verdict:
    """Like `evict`, for the victims of `/preempt`, which kube-scheduler deletes itself."""
    verdict, until = permit(engine, evictions, now), now + engine.config.hold_seconds
    if verdict is Verdict.GRANTED:
        _take_as_leaving(engine, evictions, now)
        for pod, reason, message in evictions:
            engine.docket.left_to_scheduler[pod.uid] = until
            engine.docket.guards.note_deletion(pod, engine.unix_time(until))
            engine.outbox.append(Report(pod, reason, message))
    return verdict


def tend_survivors(engine: Engine, now: float) -> None:
    """Give up on the victims that kube-scheduler has not deleted, and reattach those that stay."""
    docket = engine.docket
    for uid in [uid for uid, until in docket.left_to_scheduler.items() if until <= now]:
        del docket.left_to_scheduler[uid]
        eviction_failed(engine, uid, now, refused=False)
    for uid, due_at in docket.detached.items():
        if due_at <= now and uid not in docket.guards.doomed:
            docket.detached[uid] = now + _REATTACH_SECONDS
            engine.outbox.append(Reattach(engine.roster.pods[uid]))


def eviction_failed(engine: Engine, uid: str, now: float, *, refused: bool) -> None:
    """The pod stays. If it was not itself `refused`, it was spared along with one that was."""
    docket = engine.docket
    pod = docket.guards.doomed.get(uid)
    if pod is None:
        return
    _doom(engine, pod, doomed=False)
    docket.discount(uid)
    docket.left_to_scheduler.pop(uid, None)
    engine.journal.evictions.pop(uid, None)
    _forget_departed(engine, pod)
    if refused:
        docket.guards.refused[uid] = engine.unix_time(now) + _REFUSAL_SECONDS
    for plan in [plan for plan in engine.plans.clearing.values() if uid in plan.victims]:
        if case := docket.cases.get(plan.key):
            case.paused_until, case.strikes = now + 1, max(case.strikes - 1, 0)
        engine.drop_plan(plan, "an eviction was refused; planning again")
        if pending := engine.roster.pending.get(plan.key):
            engine.enlist(pending)


def inherit(engine: Engine, pod: Pod, now: float) -> Pod | None:
    """Let a new pod take over from one of its controller's that was evicted, and return that."""
    by_uid = engine.docket.departed.get(pod.tenure.owner, {})
    alike = [each.pod for each in by_uid.values() if each.pod.demand == pod.demand]
    if not alike:
        return None
    gone = min(alike, key=lambda each: (each.uid not in engine.reservations.by_key, each.rank))
    if reservation := engine.reservations.remove(gone.uid):
        reservation.until = max(reservation.until, now + REPLACEMENT_SECONDS)
        engine.reservations.add(pod.uid, reservation)
        until = engine.unix_time(now) + engine.config.move_cooldown_seconds
        engine.docket.guards.settled[pod.uid] = until
    _forget_departed(engine, gone)
    return gone


def tend_departed(engine: Engine, now: float) -> None:
    """Wait for a replacement for as long as the pod is there, and a while longer."""
    for by_uid in list(engine.docket.departed.values()):
        for uid, departed in list(by_uid.items()):
            standby = engine.reservations.by_key.get(uid)
            if uid in engine.index.claims:
                departed.until = now + (REPLACEMENT_SECONDS if standby else _DEMAND_SECONDS)
            if standby:
                departed.until = standby.until = max(standby.until, departed.until)
            if now >= departed.until:
                _forget_departed(engine, departed.pod)


def owner_gone(engine: Engine, uid: str) -> None:
    """A controller that is deleted replaces nothing."""
    for departed in list(engine.docket.departed.get(uid, {}).values()):
        _forget_departed(engine, departed.pod)


def _forget_departed(engine: Engine, pod: Pod) -> None:
    by_uid = engine.docket.departed.get(pod.tenure.owner, {})
    if by_uid.pop(pod.uid, None):
        engine.queues.note_waiting(ghost_of(pod).uid, None)
        engine.end_reservation(pod.uid)
        if not by_uid:
            del engine.docket.departed[pod.tenure.owner]


def _take_as_leaving(engine: Engine, evictions: Sequence[Eviction], now: float) -> None:
    with engine.index.batch():
        for pod, _, _ in evictions:
            _doom(engine, pod, doomed=True)
            expect_replacement(engine, pod, now)


def expect_replacement(engine: Engine, pod: Pod, now: float) -> None:
    """Keep the pod in its queue's demand. A share that dipped meanwhile would invite reclaim."""
    if pod.tenure.owner and pod.tenure.if_evicted.recovery is not Recovery.LOST:
        ghost, by_uid = ghost_of(pod), engine.docket.departed.setdefault(pod.tenure.owner, {})
        by_uid[pod.uid] = Departed(pod, now + _DEMAND_SECONDS)
        engine.queues.note_waiting(ghost.uid, ghost)


def _doom(engine: Engine, pod: Pod, *, doomed: bool) -> None:
    if doomed:
        engine.docket.guards.doomed[pod.uid] = pod
    else:
        del engine.docket.guards.doomed[pod.uid]
    engine.index.put(replace(engine.index.claims[pod.uid], leaving=doomed))
