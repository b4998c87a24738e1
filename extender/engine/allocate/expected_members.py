"""Room for the members of a gang that its controller has yet to create.

Those are its later stages, the replacement of a member that it has lost, and all of its members
while it restarts or is moved. Each subgroup has one `GangReservation`. It goes by names, which
outlast a restart, and each member that gets a plan takes one of its placeholders.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain

from msgspec.structs import replace

from extender.engine.lifecycle import end_reservation
from extender.engine.ownership import comes_through_berth
from extender.index.allocations import NOWHERE, Allocation, AllocationState
from extender.model.pod import LaterStage, Pod, PodPhase
from extender.model.preemption import Recovery
from extender.preemption.preemptor import PLACEHOLDER_PREFIX, placeholder_for
from extender.state.gangs import Gang, keys_of
from extender.state.journal import DecisionKind
from extender.state.reservations import GangReservation, subgroup_key
from extender.state.state import SchedulerState

_REPLACED_WITHIN_SECONDS = 120
_START_TIMEOUTS_FOR_A_STAGE = 6
"""A first stage may take long to be ready, as when it loads a model."""


def later_pods(state: SchedulerState, pods: Sequence[Pod]) -> list[Pod]:
    """Return placeholders for the pods that must find room too, if these members are to start."""
    stages = {subgroup_key(stage.example): stage for pod in pods for stage in pod.later_stages}
    later, own = [], dict[str, set[str]]()
    for pod in pods if stages else ():
        own.setdefault(subgroup_key(pod), set()).add(pod.uid)
    for key, stage in stages.items():
        first, example, present = pods[0], stage.example, own.get(key, set())
        if subgroup := _subgroup_of(state, example):
            held = subgroup.pending.keys() & state.index.holds.keys()
            present |= {*subgroup.running, *subgroup.done, *held}
        like_first = replace(
            example,
            traits=replace(first.traits, gpu_models=example.traits.gpu_models),
            priority=first.priority,
            since=first.since,
            created=first.created,
            controller=first.controller,
        )
        later += _numbered(like_first, range(len(present), stage.number))
    return later


def note_loss(state: SchedulerState, old: Pod | None, new: Pod | None, now: float) -> None:
    """Follow a bound member that Berth did not evict, as it terminates, fails or is deleted.

    If one ends while the others run, the controller may restart them all. If all terminate at once,
    it is ending them, unless they are a service's.
    """
    has_ended = new is None or new.phase is PodPhase.FAILED
    if not (old and old.gang and old.node and state.synced) or old.phase is not PodPhase.ACTIVE:
        return
    if (eviction := state.journal.evictions.get(old.uid)) and eviction.deed is DecisionKind.EVICTED:
        return
    if not (has_ended or (new and new.terminating and not old.terminating)):
        return
    gang = state.store.gang_of(old)
    if gang and gang.running and _is_replaced(state, old) and _GangNeeds(state).lacks(old):
        if not old.terminating:
            keep_room(state, [old], now)
        is_node_lost = not state.planner.is_eligible(old.shape, old.node)
        if has_ended or is_node_lost or old.traits.long_running:
            expect_restart(state, old, 0, now)
    elif not old.terminating and (kept := state.reservations.of_gang(old.gang.name)):
        if any(each.restart_seconds for each in kept.values()):
            keep_room(state, [old], now)
            expect_restart(state, old, 0, now)
        elif not (gang and gang.running):
            _end_all(state, kept)


def keep_room(state: SchedulerState, members: Iterable[Pod], now: float) -> None:
    """Keep room for the replacements of these members, each on its node if that can be used."""
    for pod in members:
        node = pod.node if state.planner.is_eligible(pod.shape, pod.node) else NOWHERE
        shared = pod.holder_pod_names if node else ()
        placeholder = Allocation(
            placeholder_for(pod), node, AllocationState.STANDBY, shared_gpus=shared
        )
        _expect_replacement(state, placeholder, now)


def expect_restart(state: SchedulerState, member: Pod, seconds: float, now: float) -> None:
    """Have a gang's reservations outlast its pods: by so long, or as its controller may take."""
    if member.gang:
        seconds = max(seconds, member.gang.restart_seconds)
        for each in state.reservations.of_gang(member.gang.name).values():
            if each.restart_seconds < seconds:
                each.restart_seconds, each.until = seconds, now + seconds


def give_up_restart(state: SchedulerState, gang: Gang) -> None:
    """Release the room of a gang whose pods are back, and do not fit even with it."""
    kept = {} if gang.root.running else state.reservations.of_gang(gang.root.name)
    if not any(_has_pods_leaving(state, each) for each in kept.values()):
        _end_all(state, kept)


def workload_gone(state: SchedulerState, uid: str) -> None:
    """Release the room that is kept for the pods of a workload that wants none. Keep no more."""
    state.store.mark_stopped(uid)
    for key, each in list(state.reservations.for_members.items()):
        if each.example.controller == uid:
            end_reservation(state, key)


def review_expected_members(state: SchedulerState, now: float) -> None:
    """End the reservations that no member will come for, and give up the nodes that are lost."""
    needs = _GangNeeds(state)
    for key, each in list(state.reservations.for_members.items()):
        is_awaited, is_leaving = needs.lacks(each.example), _has_pods_leaving(state, each)
        if is_leaving and not each.is_move:
            each.overdue_at = max(each.overdue_at, now + _REPLACED_WITHIN_SECONDS)
        if is_awaited and _is_overdue(state, each, now):
            _give_up(state, key, each)
            continue
        if is_awaited or (each.restart_seconds and is_leaving):
            each.until = now + each.restart_seconds if each.restart_seconds else math.inf
        elif not each.restart_seconds or _is_whole(state, each):
            end_reservation(state, key)
            continue
        for placeholder in list(each.placeholders):
            if _has_lost_its_node(state, placeholder):
                state.reservations.expect(replace(placeholder, node=NOWHERE, shared_gpus=()))
                state.scheduling_queue.activate_all()


def expect_absent_members(state: SchedulerState, now: float) -> None:
    """Expect the members that are absent from the gangs which ran before this Berth did."""
    while state.store.found_running:
        gang, reserved = state.store.found_running.popitem()[0], set(state.reservations.for_members)
        running = [pod for pod in gang.running.values() if _is_replaced(state, pod)]
        if not running or gang.finishing or gang.blocked_by:
            continue
        for pod in later_pods(state, running):
            if subgroup_key(pod) not in reserved:
                state.reservations.expect(Allocation(pod, NOWHERE, AllocationState.STANDBY))
                state.scheduling_queue.may_have_room = True
        for group in gang.tree():
            absent = group.min_available.pods - group.started - len(group.pending)
            example = None if group.children else next(iter(group.running.values()), None)
            if example and subgroup_key(example) not in state.reservations.for_members:
                for pod in _numbered(placeholder_for(example), range(absent)):
                    _expect_replacement(
                        state, Allocation(pod, NOWHERE, AllocationState.STANDBY), now
                    )


class _GangNeeds:
    """Which members the gangs lack. It keeps answers, so it is good until a gang changes."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._is_short = cache(lambda group: group.below_minimum and not group.finishing)
        self._is_expecting, self._stages = cache(self._expects_members), cache(_stages_of)

    def lacks(self, member: Pod) -> bool:
        """Say whether a gang has started, or is starting, and lacks a member like this one."""
        groups = self._state.store.groups_of(member)
        if not (groups and self._is_expecting(groups[0])):
            return False
        if any(map(self._is_short, groups)):
            return True
        stage = self._stages(groups[0]).get(subgroup_key(member))
        subgroup = _subgroup_of(self._state, member)
        return stage is not None and (subgroup.started if subgroup else 0) < stage.number

    def _expects_members(self, gang: Gang) -> bool:
        if example := next(iter(gang.running.values()), None):
            return not (gang.finishing or (example.gang and example.gang.may_be_too_large))
        return not gang.pending.keys().isdisjoint(self._state.index.holds.keys())


def _stages_of(gang: Gang) -> dict[str, LaterStage]:
    """Return the later stages by `subgroup_key`. One member of each subgroup speaks for it."""
    members = (
        chain(each.running.values(), (one.pod for one in each.pending.values()))
        for each in gang.tree()
    )
    examples = filter(None, (next(each, None) for each in members))
    return {subgroup_key(stage.example): stage for pod in examples for stage in pod.later_stages}


def _numbered(example: Pod, numbers: range) -> list[Pod]:
    return [
        replace(example, uid=f"{PLACEHOLDER_PREFIX}{subgroup_key(example)}/{n}") for n in numbers
    ]


def _subgroup_of(state: SchedulerState, pod: Pod) -> Gang | None:
    return state.store.gangs.get(keys_of(pod.gang)[-1]) if pod.gang else None


def _is_replaced(state: SchedulerState, member: Pod) -> bool:
    """Say whether a member's controller would replace it, with a pod that comes through Berth."""
    if member.gang is None or member.gang.may_be_too_large:
        return False
    is_lost = member.traits.if_evicted.recovery is Recovery.LOST
    is_wanted = member.controller not in state.store.stopped_workloads
    return is_wanted and not is_lost and comes_through_berth(state, member)


def _expect_replacement(state: SchedulerState, placeholder: Allocation, now: float) -> None:
    pod, reservation = placeholder.pod, state.reservations.expect(placeholder)
    seconds = max(_REPLACED_WITHIN_SECONDS, pod.gang.restart_seconds if pod.gang else 0)
    reservation.overdue_at = max(reservation.overdue_at, now + seconds)
    state.scheduling_queue.may_have_room |= placeholder.node == NOWHERE


def _is_overdue(state: SchedulerState, reservation: GangReservation, now: float) -> bool:
    """Say whether the members should have come by now, and none has."""
    stage_seconds = _START_TIMEOUTS_FOR_A_STAGE * state.config.gang_start_seconds
    reservation.overdue_at = reservation.overdue_at or now + stage_seconds
    subgroup = _subgroup_of(state, reservation.example)
    return now >= reservation.overdue_at and not (subgroup and subgroup.pending)


def _give_up(state: SchedulerState, key: str, reservation: GangReservation) -> None:
    end_reservation(state, key)
    if (gang := state.store.gang_of(reservation.example)) and gang.running:
        message = f"gang {gang.name} has lost the room for members that were not created in time"
        state.warn(next(iter(gang.running.values())), "HoldExpired", message, series=gang.key)


def _is_whole(state: SchedulerState, reservation: GangReservation) -> bool:
    """Say whether the gang runs with all that it needs, and none of it was moved."""
    gang = state.store.gang_of(reservation.example)
    return bool(gang and gang.running) and not reservation.is_move


def _has_lost_its_node(state: SchedulerState, placeholder: Allocation) -> bool:
    """Say whether a placeholder's node cannot be used, or its room has gone to another pod."""
    if placeholder.node == NOWHERE:
        return False
    if not state.planner.is_eligible(placeholder.pod.shape, placeholder.node):
        return True
    node_info = state.index.node_infos[placeholder.node]
    leaving = Counter[str]()
    for each in node_info.allocations.values():
        if each.leaving or each.state is AllocationState.COLLECTING:
            leaving.update(dict(each.pod.shape.requests))
    requests = placeholder.pod.shape.requests
    return any(node_info.free_signed(name) + leaving[name] < 0 for name, _ in requests)


def _has_pods_leaving(state: SchedulerState, reservation: GangReservation) -> bool:
    """Say whether any pod whose replacement is expected is still on its node."""
    uids = (each.pod.uid.removeprefix(PLACEHOLDER_PREFIX) for each in reservation.placeholders)
    return any(uid in state.index.allocations for uid in uids)


def _end_all(state: SchedulerState, keys: Iterable[str]) -> None:
    for key in list(keys):
        end_reservation(state, key)
