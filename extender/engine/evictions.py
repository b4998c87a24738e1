"""The one way in which a pod is made to go: the switch, the cap, and what follows."""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec.structs import replace

from extender.engine.actions import Evict, Eviction, Reattach, RecordEvent
from extender.engine.config import EvictionMode
from extender.engine.docket import ExpectedReplacement
from extender.engine.journal import DecisionKind
from extender.engine.state import SchedulerState
from extender.eviction.guards import has_do_not_disrupt
from extender.eviction.jobs import placeholder_for
from extender.model.pod import Pod
from extender.model.tenure import Recovery

DRY_RUN = "EvictionDryRun"

_REFUSAL_SECONDS, _REATTACH_SECONDS = 30, 5
_DEMAND_SECONDS = 20
REPLACEMENT_SECONDS = 90
"""How long a pod that has gone still counts as wanted, and how long room is kept if it moves."""


class EvictionResult(Enum):
    GRANTED = auto()
    DRY_RUN = auto()
    THROTTLED = auto()
    DENIED = auto()


def permit(
    state: SchedulerState, evictions: Sequence[Eviction], now: float, *, awaited: bool = True
) -> EvictionResult:
    """Allow all of these or none, and count them. If a pod awaits them, no others pass them."""
    docket, mode, unix_time = state.evictions, state.config.evictions, state.unix_time(now)
    if mode is EvictionMode.DISABLED or any(
        has_do_not_disrupt(each.pod, unix_time) for each in evictions
    ):
        return EvictionResult.DENIED
    if now < docket.throttled_until:
        return EvictionResult.THROTTLED
    if (at := docket.allows_at(len(evictions), now)) > now:
        docket.throttled_until = at if awaited else docket.throttled_until
        return EvictionResult.THROTTLED
    kind = DecisionKind.EVICTED if mode is EvictionMode.ENABLED else DecisionKind.WOULD_EVICT
    for each in evictions:
        docket.count(each.pod.uid, now)
        state.journal.note(unix_time, kind, *each)
    if mode is EvictionMode.ENABLED:
        return EvictionResult.GRANTED
    for pod, reason, message in evictions:
        words = f"would be evicted ({reason}), but this is a dry run: {message}"
        state.outbox.append(RecordEvent(pod, DRY_RUN, words, series=pod.uid))
    return EvictionResult.DRY_RUN


def evict(
    state: SchedulerState, evictions: Sequence[Eviction], now: float, *, together: bool
) -> EvictionResult:
    """With `together`, none goes unless the API server would let each go."""
    if not state.evictions.watches_live:
        return EvictionResult.DENIED
    verdict = permit(state, evictions, now, awaited=together)
    if verdict is EvictionResult.GRANTED:
        _take_as_leaving(state, evictions, now)
        state.outbox.append(Evict(tuple(evictions), together))
    return verdict


def leave_to_scheduler(
    state: SchedulerState, evictions: Sequence[Eviction], now: float
) -> EvictionResult:
    """Like `evict`, for the victims of `/preempt`, which kube-scheduler deletes itself."""
    verdict, until = permit(state, evictions, now), now + state.config.hold_seconds
    if verdict is EvictionResult.GRANTED:
        _take_as_leaving(state, evictions, now)
        for pod, reason, message in evictions:
            state.evictions.left_to_scheduler[pod.uid] = until
            state.evictions.protections.note_deletion(pod, state.unix_time(until))
            state.outbox.append(RecordEvent(pod, reason, message))
    return verdict


def follow_up_evictions(state: SchedulerState, now: float) -> None:
    """Give up on the victims that kube-scheduler has not deleted, and reattach those that stay."""
    evictions = state.evictions
    for uid in [uid for uid, until in evictions.left_to_scheduler.items() if until <= now]:
        del evictions.left_to_scheduler[uid]
        eviction_failed(state, uid, now, refused=False)
    for uid, due_at in evictions.detached.items():
        if due_at <= now and uid not in evictions.protections.pending_evictions:
            evictions.detached[uid] = now + _REATTACH_SECONDS
            state.outbox.append(Reattach(state.store.pods[uid]))


def eviction_failed(state: SchedulerState, uid: str, now: float, *, refused: bool) -> None:
    """The pod stays. If it was not itself `refused`, it was spared along with one that was."""
    evictions = state.evictions
    pod = evictions.protections.pending_evictions.get(uid)
    if pod is None:
        return
    _doom(state, pod, doomed=False)
    evictions.discount(uid)
    evictions.left_to_scheduler.pop(uid, None)
    state.journal.evictions.pop(uid, None)
    forget_replacement(state, pod)
    if refused:
        evictions.protections.refused[uid] = state.unix_time(now) + _REFUSAL_SECONDS
    for plan in [plan for plan in state.plans.clearing.values() if uid in plan.victims]:
        if case := evictions.cases.get(plan.key):
            case.paused_until, case.attempts = now + 1, max(case.attempts - 1, 0)
        state.drop_plan(plan, "an eviction was refused; planning again")
        if pending := state.store.pending.get(plan.key):
            state.enlist(pending)


def match_replacement(state: SchedulerState, pod: Pod, now: float) -> Pod | None:
    """Let a new pod take over from one of its controller's that was evicted, and return that."""
    by_uid = state.evictions.replacements.get(pod.traits.owner, {})
    alike = [each.pod for each in by_uid.values() if each.pod.shape == pod.shape]
    if not alike:
        return None
    gone = min(alike, key=lambda each: (each.uid not in state.reservations.by_key, each.rank))
    if reservation := state.reservations.remove(gone.uid):
        reservation.until = max(reservation.until, now + REPLACEMENT_SECONDS)
        state.reservations.add(pod.uid, reservation)
        until = state.unix_time(now) + state.config.consolidation_cooldown_seconds
        state.evictions.protections.settled[pod.uid] = until
    forget_replacement(state, gone)
    return gone


def expire_replacements(state: SchedulerState, now: float) -> None:
    """Wait for a replacement for as long as the pod is there, and a while longer."""
    for by_uid in list(state.evictions.replacements.values()):
        for uid, departed in list(by_uid.items()):
            standby = state.reservations.by_key.get(uid)
            if uid in state.index.allocations:
                departed.until = now + (REPLACEMENT_SECONDS if standby else _DEMAND_SECONDS)
            if standby:
                departed.until = standby.until = max(standby.until, departed.until)
            if now >= departed.until:
                forget_replacement(state, departed.pod)


def owner_gone(state: SchedulerState, uid: str) -> None:
    """A controller that is deleted replaces nothing."""
    for departed in list(state.evictions.replacements.get(uid, {}).values()):
        forget_replacement(state, departed.pod)


def forget_replacement(state: SchedulerState, pod: Pod) -> None:
    by_uid = state.evictions.replacements.get(pod.traits.owner, {})
    if by_uid.pop(pod.uid, None):
        state.queues.note_waiting(placeholder_for(pod).uid, None)
        state.end_reservation(pod.uid)
        if not by_uid:
            del state.evictions.replacements[pod.traits.owner]


def _take_as_leaving(state: SchedulerState, evictions: Sequence[Eviction], now: float) -> None:
    with state.index.batch():
        for pod, _, _ in evictions:
            _doom(state, pod, doomed=True)
            expect_replacement(state, pod, now)


def expect_replacement(state: SchedulerState, pod: Pod, now: float) -> None:
    """Keep the pod in its queue's demand. A share that dipped meanwhile would invite reclaim."""
    if pod.traits.owner and pod.traits.if_evicted.recovery is not Recovery.LOST:
        placeholder, by_uid = (
            placeholder_for(pod),
            state.evictions.replacements.setdefault(pod.traits.owner, {}),
        )
        by_uid[pod.uid] = ExpectedReplacement(pod, now + _DEMAND_SECONDS)
        state.queues.note_waiting(placeholder.uid, placeholder)


def _doom(state: SchedulerState, pod: Pod, *, doomed: bool) -> None:
    if doomed:
        state.evictions.protections.pending_evictions[pod.uid] = pod
    else:
        del state.evictions.protections.pending_evictions[pod.uid]
    state.index.put(replace(state.index.allocations[pod.uid], leaving=doomed))
