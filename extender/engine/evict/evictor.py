"""The evictor: the only way in which Berth ends a pod, or lets kube-scheduler end one.

Each cause's module chooses victims and calls `evict`, which applies that cause's safeguards from
`causes.py`. A victim is then a *pending eviction*, and counts as leaving, until the watch shows it
terminating or `eviction_failed` says that it stays.
"""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec.structs import replace

from extender.engine.evict.causes import EvictionCause
from extender.engine.evict.messages import INVALID_OR_CHANGING, comes_back, eviction
from extender.engine.evict.replacements import expect_replacement, forget_replacement
from extender.engine.lifecycle import drop_plan, enqueue
from extender.engine.ownership import comes_through_berth
from extender.model.pod import Pod, PodPhase, all_batch
from extender.preemption.protections import has_do_not_disrupt
from extender.state.actions import Evict, Eviction, Reattach
from extender.state.config import EvictionMode
from extender.state.journal import DecisionKind
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState

DRY_RUN_REASON = "EvictionDryRun"

_RETRY_SECONDS, _REATTACH_SECONDS = 30, 5
_MARKED_AT_ONCE = 256


class EvictionResult(Enum):
    """What became of a request to the evictor."""

    GRANTED = auto()
    DRY_RUN = auto()
    THROTTLED = auto()
    DENIED = auto()
    NOT_NOW = auto()
    """A watch is not live, or the pause after a denial has not ended."""


def evict(
    state: SchedulerState, cause: EvictionCause, evictions: Sequence[Eviction], now: float
) -> EvictionResult:
    """Ask for all of these evictions or none, as the cause's safeguards allow."""
    pods, unix_time = [each.pod for each in evictions], state.unix_time(now)
    retry_after = state.protections.retry_after
    # /preempt is told with each call whether the watches are live, and checks that itself.
    if not (state.watches_live or cause.deleted_by_scheduler):
        return EvictionResult.NOT_NOW
    if cause.pause_after_denial and any(retry_after.get(pod.uid, 0) > unix_time for pod in pods):
        return EvictionResult.NOT_NOW
    together = cause.all_or_none and (cause.has_preemptor or len(pods) > 1)
    result = _check(state, cause, pods, now, keeps_turn=together)
    if result in (EvictionResult.GRANTED, EvictionResult.DRY_RUN):
        for pod in pods:
            state.evictions.count(pod.uid, now)
    if cause.pause_after_denial and result in (EvictionResult.DENIED, EvictionResult.DRY_RUN):
        retry_after.update((pod.uid, unix_time + _RETRY_SECONDS) for pod in pods)
    if result is EvictionResult.DRY_RUN:
        _report_dry_run(state, evictions, now)
    elif result is EvictionResult.GRANTED:
        state.protections.pending_evictions.update((pod.uid, pod) for pod in pods)
        if cause.deleted_by_scheduler:
            _leave_to_scheduler(state, evictions, now)
        else:
            _mark_and_send(state, Evict(tuple(evictions), together), 0, now)
    return result


def evict_or_warn(
    state: SchedulerState, cause: EvictionCause, pod: Pod, why: str, now: float
) -> None:
    """Ask for one pod's eviction. If that is denied, tell its owner why the pod should go."""
    if evict(state, cause, [eviction(pod, cause.reason, why)], now) is EvictionResult.DENIED:
        state.warn(pod, cause.reason, f"not evicted, but {why}", series=pod.uid)


def why_spared(state: SchedulerState, cause: EvictionCause, pods: Sequence[Pod], now: float) -> str:
    """Return the words that complete "pods are not evicted", or "" if these pods may go."""
    if cause.check_victims and any(pod.error for pod in pods):
        return INVALID_OR_CHANGING
    if cause.check_victims and not all(comes_through_berth(state, pod) for pod in pods):
        return "as their scheduler is not in schedulerNames"
    if cause.only_if_replaced and not all(map(comes_back, pods)):
        return "as they might not come back"
    if cause.batch_only and not all_batch(pods):
        return "as their gang has a pod that is not batch work"
    if not cause.check_victims:
        return ""
    protections, unix_time = state.protections, state.unix_time(now)
    protector = protections.blocking_reason(pods, protections.spent(unix_time), unix_time)
    return f"as they are protected by {protector}" if protector else ""


def eviction_failed(state: SchedulerState, uid: str, now: float, *, refused: bool) -> None:
    """Undo a pending eviction. A pod that was not `refused` was spared along with one that was."""
    if (pod := state.protections.pending_evictions.pop(uid, None)) is None:
        return
    _mark_leaving(state, pod, leaving=False)
    state.evictions.discount(uid)
    state.evictions.left_to_scheduler.pop(uid, None)
    state.journal.forget_eviction(uid)
    forget_replacement(state, pod)
    state.reservations.expect_no_more(pod)
    if refused:
        state.protections.retry_after[uid] = state.unix_time(now) + _RETRY_SECONDS
    for plan in state.plans.waiting_for(uid):
        if record := plan.unit.preemption:
            record.paused_until, record.attempts = now + 1, max(record.attempts - 1, 0)
        drop_plan(state, plan, "an eviction was refused; planning again")
        if isinstance(plan.unit, PendingPod):
            enqueue(state, plan.unit)


def note_eviction_progress(state: SchedulerState, pod: Pod, now: float) -> bool:
    """Follow what the watch shows of a pod, and say whether the pod is on its way out."""
    pending, detached = state.protections.pending_evictions, state.evictions.detached
    if pod.terminating and pod.uid in detached and pod.uid not in pending:
        expect_replacement(state, pod, now)
    if pod.terminating or pod.phase is not PodPhase.ACTIVE:
        pending.pop(pod.uid, None)
    if pod.terminating or not pod.detached:
        detached.pop(pod.uid, None)
    elif state.synced and pod.uid not in pending:
        # Another scheduler deletes its victim a moment after the webhook has detached it.
        detached.setdefault(pod.uid, now + state.config.scheduler_lag_seconds)
    else:
        detached.setdefault(pod.uid, now)
    return pod.terminating or pod.uid in pending


def follow_up_evictions(state: SchedulerState, now: float) -> None:
    """Go on marking, give up on what kube-scheduler has not deleted, and reattach what stays."""
    if state.evictions.unmarked:
        _mark_and_send(state, *state.evictions.unmarked.pop(0), now)
    for uid in state.evictions.left_to_scheduler.pop_due(now):
        eviction_failed(state, uid, now, refused=False)
    for uid in state.evictions.detached.due(now):
        if uid not in state.protections.pending_evictions:
            state.evictions.detached[uid] = now + _REATTACH_SECONDS
            state.outbox.append(Reattach(state.store.pods[uid]))


def _check(
    state: SchedulerState, cause: EvictionCause, pods: list[Pod], now: float, *, keeps_turn: bool
) -> EvictionResult:
    """Apply the mode, the protections and the rate limit.

    A throttled set that keeps its turn blocks smaller ones until it fits, or it could starve.
    """
    tracker, mode = state.evictions, state.config.evictions
    # The search for victims has decided whether an annotation holds against a reclaim.
    guarded = (pod for pod in pods if not (cause.has_preemptor and pod.is_reclaimable))
    annotated = any(has_do_not_disrupt(pod, state.unix_time(now)) for pod in guarded)
    if mode is EvictionMode.DISABLED or annotated or why_spared(state, cause, pods, now):
        return EvictionResult.DENIED
    if now < tracker.throttled_until:
        return EvictionResult.THROTTLED
    if (allowed_at := tracker.allows_at(len(pods), now)) > now:
        if keeps_turn:
            tracker.throttled_until = allowed_at
        return EvictionResult.THROTTLED
    return EvictionResult.GRANTED if mode is EvictionMode.ENABLED else EvictionResult.DRY_RUN


def _report_dry_run(state: SchedulerState, evictions: Sequence[Eviction], now: float) -> None:
    for pod, reason, message in evictions:
        state.journal.note(state.unix_time(now), DecisionKind.WOULD_EVICT, pod, reason, message)
        words = f"would be evicted ({reason}), but this is a dry run: {message}"
        state.warn(pod, DRY_RUN_REASON, words, series=pod.uid)


def _mark_and_send(state: SchedulerState, action: Evict, marked: int, now: float) -> None:
    """Mark the next victims of a set. A large one takes several cycles, to let the verbs in."""
    _mark(state, action.evictions[marked : marked + _MARKED_AT_ONCE], now)
    if (marked := marked + _MARKED_AT_ONCE) < len(action.evictions):
        state.evictions.unmarked.append((action, marked))
    else:
        state.outbox.append(action)


def _mark(state: SchedulerState, evictions: Sequence[Eviction], now: float) -> None:
    pending, unix_time = state.protections.pending_evictions, state.unix_time(now)
    with state.index.batch():
        for pod, reason, message in evictions:
            if pod.uid in pending:
                state.journal.note(unix_time, DecisionKind.EVICTED, pod, reason, message)
                _mark_leaving(state, pod, leaving=True)
                expect_replacement(state, pod, now)


def _mark_leaving(state: SchedulerState, pod: Pod, *, leaving: bool) -> None:
    if pod.node:
        state.index.put(replace(state.index.allocations[pod.uid], leaving=leaving))


def _leave_to_scheduler(state: SchedulerState, evictions: Sequence[Eviction], now: float) -> None:
    _mark(state, evictions, now)
    until = now + state.config.hold_seconds
    for pod, reason, message in evictions:
        state.evictions.left_to_scheduler[pod.uid] = until
        state.protections.note_deletion(pod, state.unix_time(until))
        state.warn(pod, reason, message)
