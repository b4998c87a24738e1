"""Room for the members of a gang that its controller has yet to create.

Those are its later stages, the replacement of a member that it has lost, and all of its members
while it restarts or is moved. Each subgroup has one `GangReservation`. It goes by names, which
outlast a restart, and each member that gets a plan takes one of its placeholders.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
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
from extender.state.pods import PendingPod
from extender.state.reservations import GangReservation, subgroup_key
from extender.state.state import SchedulerState

_RESTART_SECONDS = 20
"""How long room is kept for a gang whose own controller may be restarting it, once it has gone."""


def later_members(state: SchedulerState, members: Sequence[PendingPod]) -> list[PendingPod]:
    """Return stand-ins for the pods that must find room too, if these members are to start."""
    pods = [each.pod for each in members]
    return [PendingPod(pod, adopted=True) for pod in _missing_pods(state, pods)]


def note_loss(state: SchedulerState, old: Pod | None, new: Pod | None, now: float) -> None:
    """Follow a bound member that Berth did not evict, as it terminates, fails or is deleted.

    If one ends while the others run, the controller may restart them all. If all terminate at once,
    it is suspending or deleting them, unless they are a service's.
    """
    has_ended = new is None or new.phase is PodPhase.FAILED
    if not (old and old.gang and old.node and state.synced) or old.phase is not PodPhase.ACTIVE:
        return
    if (eviction := state.journal.evictions.get(old.uid)) and eviction.deed is DecisionKind.EVICTED:
        return
    if not (has_ended or (new and new.terminating and not old.terminating)):
        return
    groups = state.store.groups_of(old)
    is_running = bool(groups and groups[0].running)
    if is_running and _is_missed(state, old, groups):
        if not old.terminating:
            keep_room(state, [(old, old.node)])
        is_node_lost = not state.planner.is_eligible(old.shape, old.node)
        if has_ended or is_node_lost or old.traits.long_running:
            expect_restart(state, old, _RESTART_SECONDS, now)
    elif not old.terminating and (kept := state.reservations.of_gang(old.gang.name)):
        if seconds := max(each.restart_seconds for each in kept.values()):
            keep_room(state, [(old, old.node)])
            expect_restart(state, old, seconds, now)
        elif not is_running:
            _end_all(state, kept)


def keep_room(state: SchedulerState, members: Iterable[tuple[Pod, str]]) -> None:
    """Keep room for the replacements of these members, each on the given node if it can be."""
    for pod, node in members:
        where = node if state.planner.is_eligible(pod.shape, node) else NOWHERE
        shared = pod.holder_pod_names if where == pod.node else ()
        placeholder = Allocation(
            placeholder_for(pod), where, AllocationState.STANDBY, shared_gpus=shared
        )
        state.reservations.expect(placeholder)
        state.scheduling_queue.may_have_room |= where == NOWHERE


def expect_restart(state: SchedulerState, member: Pod, seconds: float, now: float) -> None:
    """Have a gang's reservations last for so long after the last of its pods has gone."""
    for each in state.reservations.of_gang(member.gang.name).values() if member.gang else ():
        each.restart_seconds = max(each.restart_seconds, seconds)
        each.until = now + each.restart_seconds


def give_up_restart(state: SchedulerState, gang: Gang) -> None:
    """Release the room of a gang whose pods are back, and do not fit even with it."""
    kept = {} if gang.root.running else state.reservations.of_gang(gang.root.name)
    if not any(_has_pods_leaving(state, each) for each in kept.values()):
        _end_all(state, kept)


def workload_gone(state: SchedulerState, uid: str) -> None:
    """Release the room that is kept for the pods of a deleted workload, and keep no more."""
    state.store.mark_deleted(uid)
    for key, each in list(state.reservations.for_members.items()):
        if each.example.controller == uid:
            end_reservation(state, key)


def review_expected_members(state: SchedulerState, now: float) -> None:
    """End the reservations that no member will come for, and give up the nodes that are lost."""
    for key, each in list(state.reservations.for_members.items()):
        if _is_awaited(state, each) or (each.restart_seconds and _has_pods_leaving(state, each)):
            each.until = now + each.restart_seconds if each.restart_seconds else math.inf
        elif not each.restart_seconds or _is_whole(state, each):
            end_reservation(state, key)
            continue
        for placeholder in list(each.placeholders):
            if _has_lost_its_node(state, placeholder):
                state.reservations.expect(replace(placeholder, node=NOWHERE, shared_gpus=()))
                state.scheduling_queue.activate_all()


def expect_later_stages(state: SchedulerState) -> None:
    """Expect the later stages of the gangs that were started before this Berth was."""
    while state.store.found_running:
        gang, reserved = state.store.found_running.pop(), set(state.reservations.for_members)
        running = [pod for pod in gang.running.values() if comes_through_berth(state, pod)]
        for pod in () if gang.finishing else _missing_pods(state, running):
            if subgroup_key(pod) not in reserved:
                state.reservations.expect(Allocation(pod, NOWHERE, AllocationState.STANDBY))
                state.scheduling_queue.activate_all()


def _missing_pods(state: SchedulerState, pods: Sequence[Pod]) -> Iterator[Pod]:
    """Yield a placeholder for each member of these pods' later stages that has no room yet."""
    stages: dict[str, LaterStage] = {
        subgroup_key(stage.example): stage for pod in pods for stage in pod.later_stages
    }
    for key, stage in stages.items():
        first, example = pods[0], stage.example
        present = {pod.uid for pod in pods if subgroup_key(pod) == key}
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
        for number in range(len(present), stage.number):
            yield replace(like_first, uid=f"{PLACEHOLDER_PREFIX}{key}/{number}")


def _subgroup_of(state: SchedulerState, pod: Pod) -> Gang | None:
    return state.store.gangs.get(keys_of(pod.gang)[-1]) if pod.gang else None


def _is_missed(state: SchedulerState, lost: Pod, groups: Sequence[Gang]) -> bool:
    """Say whether a gang needs a lost member, and its controller is expected to replace it."""
    if lost.traits.if_evicted.recovery is Recovery.LOST or state.store.is_deleted(lost.controller):
        return False
    is_short = any(each.below_minimum and not each.finishing for each in groups)
    return is_short and comes_through_berth(state, lost)


def _is_awaited(state: SchedulerState, reservation: GangReservation) -> bool:
    """Say whether the gang has started, or is starting, and still lacks such members."""
    example = reservation.example
    gang, subgroup = state.store.gang_of(example), _subgroup_of(state, example)
    if gang is None or gang.finishing:
        return False
    if not gang.running and gang.pending.keys().isdisjoint(state.index.holds.keys()):
        return False
    if any(each.below_minimum for each in state.store.groups_of(example)):
        return True
    members = chain(gang.running.values(), (each.pod for each in gang.pending.values()))
    stages = (stage for pod in members for stage in pod.later_stages)
    own = next(
        (each for each in stages if subgroup_key(each.example) == subgroup_key(example)), None
    )
    return own is not None and (subgroup.started if subgroup else 0) < own.number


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
