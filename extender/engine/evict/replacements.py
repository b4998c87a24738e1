"""Expect an evicted pod's replacement, and give it the pod's queue time and any room kept for it.

Until it comes, the evicted pod counts in what its Queue requests. A fair share that dipped
meanwhile would invite another reclaim.
"""

from itertools import chain, islice

from msgspec.structs import replace

from extender.engine.lifecycle import end_reservation
from extender.index.allocations import Allocation
from extender.model.pod import Pod
from extender.model.preemption import Recovery
from extender.preemption.preemptor import placeholder_for
from extender.preemption.protections import cooldown_key
from extender.state.evictions import ExpectedReplacement
from extender.state.reservations import Reservation
from extender.state.state import SchedulerState

REPLACEMENT_SECONDS = 90
"""How long room is kept for the replacement of a moved pod, once that has gone."""

_DEMAND_SECONDS = 20
"""How long any other evicted pod counts as requested, once it has gone."""
_COMPARED = 32
"""Of thousands of victims with one owner, a replacement takes over from the best of so many."""


def expect_replacement(state: SchedulerState, pod: Pod, now: float) -> None:
    if pod.traits.owner and pod.traits.if_evicted.recovery is not Recovery.LOST:
        by_uid = state.evictions.replacements.setdefault(pod.traits.owner, {})
        by_uid[pod.uid] = ExpectedReplacement(pod, now + _DEMAND_SECONDS)
        placeholder = placeholder_for(pod)
        state.queues.note_waiting(placeholder.uid, placeholder)


def keep_room_for_move(
    state: SchedulerState, uid: str, placeholder: Allocation, now: float
) -> None:
    """Reserve for a moved pod's replacement. A gang's members may come back under new owners."""
    if (key := cooldown_key(state.store.pods[uid])) == uid:
        state.reservations.add(uid, Reservation([placeholder], now + REPLACEMENT_SECONDS))
        return
    kept = state.reservations.expect(placeholder)
    kept.is_move, kept.restart_seconds, kept.until = (
        True,
        REPLACEMENT_SECONDS,
        now + REPLACEMENT_SECONDS,
    )
    until = state.unix_time(now) + state.config.consolidation_cooldown_seconds
    state.protections.move_cooldown_until[key] = until


def match_replacement(state: SchedulerState, pod: Pod, now: float) -> Pod | None:
    """Let a new pod take over from an evicted one of its controller, and return that one."""
    by_uid = state.evictions.replacements.get(pod.traits.owner, {})
    moved = [by_uid[uid] for uid in sorted(by_uid.keys() & state.reservations.by_key.keys())]
    expected = (each.pod for each in chain(moved, by_uid.values()))
    if not (alike := list(islice((each for each in expected if _are_alike(each, pod)), _COMPARED))):
        return None
    evicted = min(alike, key=lambda each: (each.uid not in state.reservations.by_key, each.rank))
    if reservation := state.reservations.remove(evicted.uid):
        reservation.until = max(reservation.until, now + REPLACEMENT_SECONDS)
        state.reservations.add(pod.uid, reservation)
        until = state.unix_time(now) + state.config.consolidation_cooldown_seconds
        state.protections.move_cooldown_until[pod.uid] = until
    forget_replacement(state, evicted)
    return evicted


def expire_replacements(state: SchedulerState, now: float) -> None:
    """Stop expecting a replacement some time after the evicted pod has gone."""
    for by_uid in list(state.evictions.replacements.values()):
        for uid, expected in list(by_uid.items()):
            reservation = state.reservations.by_key.get(uid)
            if uid in state.index.allocations:
                expected.until = now + (REPLACEMENT_SECONDS if reservation else _DEMAND_SECONDS)
            if reservation:
                expected.until = reservation.until = max(reservation.until, expected.until)
            if now >= expected.until:
                forget_replacement(state, expected.pod)


def owner_gone(state: SchedulerState, uid: str) -> None:
    """Expect no replacement from a controller that was deleted."""
    for expected in list(state.evictions.replacements.get(uid, {}).values()):
        forget_replacement(state, expected.pod)


def forget_replacement(state: SchedulerState, pod: Pod) -> None:
    by_uid = state.evictions.replacements.get(pod.traits.owner, {})
    if by_uid.pop(pod.uid, None):
        state.queues.note_waiting(placeholder_for(pod).uid, None)
        end_reservation(state, pod.uid)
        if not by_uid:
            del state.evictions.replacements[pod.traits.owner]


def _are_alike(evicted: Pod, new: Pod) -> bool:
    """Compare their shapes, but for the wiring of a share's limit, which a template lacks."""
    return replace(evicted.shape, can_be_limited=new.shape.can_be_limited) == new.shape
