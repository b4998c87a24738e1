"""The one way in which a pod is made to go: the switch, the cap, and what follows."""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec.structs import replace

from extender.engine.evict.replacements import (
    expect_replacement,
    forget_replacement,
)
from extender.model.pod import Pod
from extender.preemption.protections import has_do_not_disrupt
from extender.state.actions import Evict, Eviction, Reattach, RecordEvent
from extender.state.config import EvictionMode
from extender.state.journal import DecisionKind
from extender.state.state import SchedulerState

DRY_RUN = "EvictionDryRun"

_REFUSAL_SECONDS, _REATTACH_SECONDS = 30, 5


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


def _take_as_leaving(state: SchedulerState, evictions: Sequence[Eviction], now: float) -> None:
    with state.index.batch():
        for pod, _, _ in evictions:
            _doom(state, pod, doomed=True)
            expect_replacement(state, pod, now)


def _doom(state: SchedulerState, pod: Pod, *, doomed: bool) -> None:
    if doomed:
        state.evictions.protections.pending_evictions[pod.uid] = pod
    else:
        del state.evictions.protections.pending_evictions[pod.uid]
    state.index.put(replace(state.index.allocations[pod.uid], leaving=doomed))
