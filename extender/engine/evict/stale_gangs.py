"""Watch over the gangs that lack members: say what they lack, and end those that stay broken."""

from extender.engine.allocate.allocate import gang_refusal
from extender.engine.allocate.members import unknown_level
from extender.engine.evict.evictor import evict
from extender.engine.evict.messages import STALE, eviction, recovery_words, stale_words
from extender.engine.telemetry_events import blocked_by_missing_metrics
from extender.index.allocations import AllocationState
from extender.model.pod import Pod, all_batch
from extender.model.preemption import Recovery
from extender.model.refusal import Refusal
from extender.state.actions import RecordEvent
from extender.state.gangs import Gang
from extender.state.state import SchedulerState, Vigil

_NOTICE_GAP_SECONDS = 5
_NOTICE_LIFE_SECONDS = 1800
"""The API server drops an Event after an hour."""
_EVICTION_RETRY_SECONDS = 5


def review_stale_gangs(state: SchedulerState, now: float, *, watches_live: bool) -> None:
    broken = []
    for key, vigil in state.vigils.items():
        gang = state.store.gangs[key]
        if key not in state.scheduling_queue:
            vigil.notice_at = None
        elif vigil.notice_at is None:
            # Most gangs are complete and placed before this is over.
            vigil.notice_at = now + state.config.scheduler_lag_seconds
        elif now >= vigil.notice_at:
            _give_notice(state, gang, vigil, now)
        if watches_live and _is_broken(state, gang):
            broken.append(gang)
        else:
            vigil.short_since, vigil.evict_at = None, 0
    _end_overdue(state, broken, now)


def _give_notice(state: SchedulerState, gang: Gang, vigil: Vigil, now: float) -> None:
    """One Event, on the first member, stands for the gang. It is rewritten as things change."""
    vigil.notice_at = now + _NOTICE_GAP_SECONDS
    pod_refusal = gang_refusal(state, gang)
    if not gang.pending or pod_refusal.refusal is Refusal.GANG_QUEUED:
        return
    subject = min((each.pod for each in gang.pending.values()), key=lambda pod: pod.rank)
    message = f"{gang.name}: {pod_refusal.full_text}"
    if vigil.notice != subject.uid + message or now >= vigil.noticed_at + _NOTICE_LIFE_SECONDS:
        vigil.notice, vigil.noticed_at = subject.uid + message, now
        state.outbox.append(RecordEvent(subject, "GangWaiting", message, series=gang.key))


def _is_broken(state: SchedulerState, gang: Gang) -> bool:
    """It runs below a minimum that its running members started under, and is not just finishing.

    A newcomer that claims a larger size, a level that is mistyped, or an outage of telemetry costs
    the others nothing. Nor does a service pay for being in a gang with batch work.
    """
    if (
        not (gang.running and gang.starts_together)
        or gang.awaits
        or unknown_level(state, gang.topology_requests)
    ):
        return False
    if gang.has_had_batch and not all_batch(gang.running.values()):
        return False
    if blocked_by_missing_metrics(state, (each.pod for each in gang.pending.values())):
        return False
    return not gang.finishing and all(
        each.spec in each.running_specs for each in gang.tree() if each.running
    )


def _grace_seconds(state: SchedulerState, gang: Gang) -> float:
    own = (pod.gang.grace_seconds for pod in gang.running.values() if pod.gang)
    return max(state.config.gang_grace_seconds if each is None else each for each in own)


def _end_overdue(state: SchedulerState, broken: list[Gang], now: float) -> None:
    """Evict the last in rank first, and give those that its room may complete another grace.

    Two gangs that block each other would otherwise both start over, again and again. A gang with
    a pod that might not come back is only offered to the search for victims.
    """
    protections, stale = state.evictions.protections, dict[str, float]()
    for gang in sorted(broken, key=lambda gang: gang.rank, reverse=True):
        vigil, grace = state.vigils[gang.key], _grace_seconds(state, gang)
        if now < _deadline(state, vigil, grace, now) or _may_yet_complete(state, gang):
            continue
        victims = _victims(state, gang)
        if any(pod.traits.if_evicted.recovery is not Recovery.REPLACED for pod in victims):
            stale |= dict.fromkeys((pod.uid for pod in victims), grace)
            if victims[0].uid not in protections.stale:
                _report_kept(state, gang, victims, grace)
            continue
        if victims and not vigil.evict_at:
            for other in broken:
                if other is not gang and _lacks_only_room(state, other):
                    state.vigils[other.key].short_since = now
        vigil.evict_at = now + _EVICTION_RETRY_SECONDS
        message = f"{stale_words(gang.name, grace)}: {gang_refusal(state, gang).full_text}"
        if victims:
            evict(state, [eviction(pod, STALE, message) for pod in victims], now, together=False)
    state.changed |= stale != protections.stale
    protections.stale = stale


def _report_kept(state: SchedulerState, gang: Gang, members: list[Pod], grace: float) -> None:
    pod = max(members, key=lambda each: each.traits.if_evicted.recovery)
    message = f"{stale_words(gang.name, grace)}; this pod is evicted only if another job can then"
    message += f" start, since {recovery_words(pod)}"
    state.outbox.append(RecordEvent(pod, "GangNotEvicted", message, series=gang.key))


def _deadline(state: SchedulerState, vigil: Vigil, grace: float, now: float) -> float:
    """The grace runs from when a terminating member is gone, or should have been."""
    leaving = {uid: each for uid, each in vigil.leaving.items() if uid in state.store.pods}
    if vigil.short_since is None or (leaving != vigil.leaving and not vigil.evict_at):
        vigil.short_since, vigil.leaving = now, leaving
    return vigil.evict_at or vigil.short_since + grace + max(leaving.values(), default=0)


def _lacks_only_room(state: SchedulerState, gang: Gang) -> bool:
    last = state.scheduling_queue.obstacles.get(gang.key)
    unharmed = not state.vigils[gang.key].evict_at
    return unharmed and last is not None and last.refusal is Refusal.GANG_DOES_NOT_FIT


def _may_yet_complete(state: SchedulerState, gang: Gang) -> bool:
    """Holds get one chance. Once the gang has been backed off, only a write under way counts."""
    holds = state.index.holds
    states = {holds[uid].state for uid in gang.pending if uid in holds}
    return AllocationState.BINDING in states or (
        bool(states) and gang.key not in state.scheduling_queue.backoffs
    )


def _victims(state: SchedulerState, gang: Gang) -> list[Pod]:
    """A scheduler is Berth's if it is configured, or if Berth bound one of these pods for it."""
    members = gang.running.values()
    schedulers = {pod.scheduler for pod in members if pod.recorded_gpus}
    schedulers |= state.config.scheduler_names
    doomed = state.evictions.protections.pending_evictions
    return [pod for pod in members if pod.scheduler in schedulers and pod.uid not in doomed]
