"""Give holds to the queued units that fit, in the scheduling queue's order.

The cycle calls `allocate`, and so do /filter and /bind, so that no pod overtakes a unit that waits
ahead of it. A unit gets all of its holds or none. It may take the holds of plans that it outranks,
but no running pod is touched: that is `evict/preemption.py`.
"""

from collections.abc import Callable, Sequence
from functools import cache

from extender.engine.allocate.expected_members import expect_absent_members, later_pods
from extender.engine.allocate.first_claim import claim_free_places, is_urgent
from extender.engine.allocate.members import (
    is_complete,
    is_gang_being_evicted,
    later_stages_refusal,
    select_members,
    unready_reason,
)
from extender.engine.allocate.nomination import LARGE_GANG
from extender.engine.allocate.precedence import take_lesser_holds, with_usable_reservations
from extender.engine.allocate.scheduling_gate import backlog_admits, ungate_within_limits
from extender.engine.lifecycle import (
    call_for_members,
    dequeue,
    enqueue,
    join_equivalent_gangs,
    reclassify,
    start_plan,
)
from extender.model.pod import Rank
from extender.model.refusal import PodRefusal, Refusal
from extender.placement.key import PlacementKey
from extender.placement.shortfall import Shortfall
from extender.preemption.preemptor import is_placeholder
from extender.queues.usage import QuotaCharge, add_to
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.units import Unit

_SELECTIONS_TRIED = 3

_Attempt = Callable[[list[PendingPod]], Shortfall | None]
"""Tries to place these members of a gang, and returns None if they fit."""


def allocate(state: SchedulerState, now: float, down_to: Rank | None = None) -> None:
    """Try the units that are due, down to a rank, until the cycle's budget is spent.

    An attempt costs its pods or its writes to the index, whichever are more.
    """
    budget, table, queue = state.config.cycle_budget, state.index.table, state.scheduling_queue
    if state.queues.by_name:
        # Ranks say nothing across Queues. Where room is short, all pods take their turn.
        down_to = None
        if state.synced and queue.newcomers and state.fair_share.is_contended():
            while queue.newcomers:
                enqueue(state, queue.newcomers.popitem()[0])
    if awaits_search(state):
        return
    queue.paused_for = None
    if state.synced:
        expect_absent_members(state, now)
        claim_free_places(state)
    while state.synced and budget > 0 and (unit := queue.next_due(down_to)):
        pods, version = 1, table.version
        if isinstance(unit, Gang):
            pods = _try_gang(state, unit, now)
        elif isinstance(unit, PendingPod) and may_start_alone(state, unit, now):
            _try_unit(state, unit, [unit], now)
        else:
            # It comes back when its gang has started or its back-off is over.
            dequeue(state, unit)
        budget -= max(pods, table.version - version)
        if queue.paused_for and unit.in_queue:
            # The preemption round comes first, or a borrower might take room that is owed to it.
            enqueue(state, unit)
            return
        queue.paused_for = None


def awaits_search(state: SchedulerState) -> bool:
    """Say whether no unit is tried until the search that runs on a copy has ended."""
    return bool(state.scheduling_queue.paused_for and state.large_searches.running)


def may_start_alone(state: SchedulerState, pending: PendingPod, now: float) -> bool:
    return not (state.store.unstarted_gang_of(pending.pod) or pending.backoff_refusal(now))


def attempt_gang(
    state: SchedulerState, gang: Gang, now: float, attempt: _Attempt
) -> PodRefusal | None:
    """Try a gang's minimum, and return why it cannot start, or None if the attempt succeeded.

    If the gang has members to spare, others are tried in place of those that found no room.
    """
    if refusal := unready_reason(state, gang) or gang.backoff_refusal(now):
        return refusal
    if any(uid in state.index.holds for uid in gang.pending):
        return PodRefusal(Refusal.GANG_QUEUED, figures="other members are being bound")
    shortfalls: dict[PlacementKey, Shortfall] = {}
    key_of = cache(state.placement_key)
    tried: list[set[str]] = []
    while len(tried) < _SELECTIONS_TRIED:
        room = {key: each.room for key, each in shortfalls.items()}
        members = select_members(gang, room, key_of)
        if (uids := {each.pod.uid for each in members}) in tried:
            break
        tried.append(uids)
        later = later_pods(state, [each.pod for each in members])
        if refusal := later_stages_refusal(state, later):
            return refusal
        if (
            shortfall := attempt(members + [PendingPod(pod, adopted=True) for pod in later])
        ) is None:
            return None
        if len(members) == len(gang.pending):
            return next(iter(shortfalls.values()), shortfall).pod_refusal()
        # A member's key among the others is not the one that it has by itself.
        keyed = zip(members, state.members_of(members), strict=True)
        short = next((each for each, (_, key) in keyed if key == shortfall.key), members[0])
        shortfalls[key_of(short)] = shortfall
    return next(iter(shortfalls.values())).pod_refusal()


def try_plan(
    state: SchedulerState, unit: Unit, waiting: Sequence[PendingPod], now: float
) -> Shortfall | None:
    """Give these pods of a unit their holds and call for them, or return what they lack."""
    members = state.members_of(waiting)
    pods = [each.pod for each in waiting]
    if is_gang_being_evicted(state, pods[0]):
        return Shortfall(members[0][1], len(pods), 0, rejection=PodRefusal(Refusal.GANG_QUEUED))
    peers = state.peers_of(pods)
    with with_usable_reservations(state, unit.key, pods, now), state.index.trial() as trial:
        shortfall = state.planner.place(members, peers, trial)
        placed = shortfall is None or take_lesser_holds(state, members, peers, shortfall, trial)
        if placed:
            trial.commit()
            plan = start_plan(state, unit, pods, now)
    if shortfall and not placed:
        if not shortfall.rejection:
            ungate_within_limits(state, [each for each in waiting if not is_placeholder(each.pod)])
        return shortfall
    plan.protected |= shortfall is not None
    call_for_members(state, plan)
    return None


def _try_gang(state: SchedulerState, gang: Gang, now: float) -> int:
    """Plan a gang if it fits, and return how many pods were tried."""
    if not gang.starts_together:
        # It is a subgroup, and comes back when the group around it has started.
        dequeue(state, gang)
        return 1
    reservation = state.reservations.starving.get(gang.key)
    if reservation and reservation.blockers and len(reservation.members) >= LARGE_GANG:
        # An attempt releases each of its placeholders, so one in each preemption round is enough.
        return 1
    tried = 1

    def attempt(members: list[PendingPod]) -> Shortfall | None:
        nonlocal tried
        tried += len(members)
        return _try_unit(state, gang, members, now)

    if refusal := attempt_gang(state, gang, now, attempt):
        gang.last_refusal = refusal
        if refusal.refusal is Refusal.UNKNOWN_LEVEL and is_complete(gang):
            # An autoscaler may yet add nodes that have the level.
            ungate_within_limits(state, list(gang.pending.values()))
        join_equivalent_gangs(state, gang)
    return tried


def _try_unit(
    state: SchedulerState, unit: Unit, waiting: Sequence[PendingPod], now: float
) -> Shortfall | None:
    """Try to plan a unit, and tell the scheduling queue what a failure means for the others."""
    shortfall = try_plan(state, unit, waiting, now)
    if shortfall and reclassify(state, unit):
        # Its claims or the pods around it have changed, so it does not speak for its line.
        return shortfall
    if shortfall and shortfall.limit_exceeded:
        if unit.key not in state.reservations.by_key:
            need = QuotaCharge()
            for each in waiting:
                add_to(need, state.queues.usage.min_charge(each.pod))
            state.scheduling_queue.hit_limit(unit, need)
    elif shortfall and not (shortfall.rejection or shortfall.used_up_models):
        gaps, may_ungate = (
            state.reservations.gaps(state.unix_time(now)),
            backlog_admits(state, waiting[0].pod),
        )
        state.scheduling_queue.found_no_room(unit, gaps, may_ungate=may_ungate)
        is_first_failure = unit.preemption is None and state.preemption_budget.effort_left > 0
        if is_first_failure and is_urgent(state, unit, [each.pod for each in waiting]):
            state.scheduling_queue.paused_for = unit
    return shortfall
