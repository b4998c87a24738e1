from extender.model.pod import Pod
from extender.model.preemption import Recovery
from extender.preemption.preemptor import placeholder_for
from extender.state.evictions import ExpectedReplacement
from extender.state.state import SchedulerState

_DEMAND_SECONDS = 20
REPLACEMENT_SECONDS = 90
"""How long a pod that has gone still counts as wanted, and how long room is kept if it moves."""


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


def expect_replacement(state: SchedulerState, pod: Pod, now: float) -> None:
    """Keep the pod in its queue's demand. A share that dipped meanwhile would invite reclaim."""
    if pod.traits.owner and pod.traits.if_evicted.recovery is not Recovery.LOST:
        placeholder, by_uid = (
            placeholder_for(pod),
            state.evictions.replacements.setdefault(pod.traits.owner, {}),
        )
        by_uid[pod.uid] = ExpectedReplacement(pod, now + _DEMAND_SECONDS)
        state.queues.note_waiting(placeholder.uid, placeholder)
