"""Which holds and reservations of other units a unit may take."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from extender.engine.backfill import reservations_to_backfill
from extender.engine.lifecycle import drop_plan
from extender.index.cluster import Trial
from extender.model.pod import Pod
from extender.placement.gang.pod_sets import Peers
from extender.placement.hold_check import HoldCheck
from extender.placement.key import Member
from extender.placement.shortfall import Shortfall
from extender.queues.entitlement import QuotaRequest, precedes, quota_request_of
from extender.queues.limits import first_exceeded_limit
from extender.state.gangs import Gang
from extender.state.reservations import Claim, subgroup_key
from extender.state.state import SchedulerState
from extender.state.units import Plan, PlanRequest

OUTRANKED = "the hold went to a pod that outranks it"


@contextmanager
def with_usable_reservations(
    state: SchedulerState, key: str, pods: Sequence[Pod], now: float
) -> Iterator[None]:
    """Let the unit's own reservations, and those that it may use, count as free for a while.

    A lone pod that has room elsewhere uses no other's, unless it will have ended in time. Members
    for which room is kept come before a job that starves, which may be waiting for that very room.
    """
    reservations = state.reservations
    if not reservations.by_key:
        yield
        return
    for_members = _for_members(state, pods)
    with reservations.without(for_members):
        state.fair_share.refresh()
        to_backfill = reservations_to_backfill(state, pods, now)
        others = [*to_backfill, *reservations.outranked_by(pods, state.unix_time(now))]
        if not reservations.for_members.keys().isdisjoint(for_members):
            others += [
                k for k, each in reservations.starving.items() if each.claim is Claim.STARVING
            ]
        elif others and len(pods) == 1 and not to_backfill:
            fits = state.rank_nodes(pods[0], state.index.node_names.all_rows).fitting_rows().size
            others = [] if fits and not first_exceeded_limit(state.queues, pods) else others
        with reservations.without([key, *others]):
            yield


def _for_members(state: SchedulerState, pods: Sequence[Pod]) -> list[str]:
    """Return the keys of the gang reservations that these pods may use.

    Besides their own, those that a running gang lacks may use the room of one that is restarting.
    Two gangs that block each other would otherwise both restart.
    """
    kept, store = state.reservations.for_members, state.store
    if not (kept and pods[0].gang):
        return []
    keys = [*{subgroup_key(pod) for pod in pods}]
    if (gang := store.unstarted_gang_of(pods[0])) and gang.running:
        restarting = (
            key for key, each in kept.items() if each.restart_seconds and not each.is_move
        )
        keys += [key for key in restarting if not _runs(store.gang_of(kept[key].example))]
    return keys


def _runs(gang: Gang | None) -> bool:
    return bool(gang and gang.running)


def outranks(state: SchedulerState, request: QuotaRequest, plan: Plan) -> bool:
    """Say whether the pods of a request may take a plan's holds."""
    theirs, queue_of = _request_of(state, plan), state.queues.queue_node_of
    if plan.protected and queue_of(request.first) is not queue_of(theirs.first):
        return False
    return precedes(state.fair_share, request, theirs, starving=False)


def _request_of(state: SchedulerState, plan: Plan) -> QuotaRequest:
    """Return what a plan's holds come to. Every unit without room asks, so a gang's is kept."""
    holds, basis, kept = state.index.holds, (len(plan.members), state.queues.version), plan.request
    if not (kept and kept.basis == basis and holds.get(kept.first.pod.uid) is kept.first):
        own = [holds[uid] for uid in sorted(plan.members)]
        request = quota_request_of(state.fair_share, [hold.pod for hold in own], own[0].node)
        plan.request = kept = PlanRequest(request, basis, own[0])
    return kept.request


def take_lesser_holds(
    state: SchedulerState,
    members: Sequence[Member],
    peers: Peers,
    shortfall: Shortfall,
    trial: Trial,
) -> bool:
    """Place the members over holds that they outrank, and drop the plans that lose out.

    Returns whether they fit. Equals never outrank each other, so two gangs cannot take turns at it.
    """
    pods = [pod for pod, _ in members]
    if not (lesser := _lesser_plans(state, pods, shortfall)):
        return False
    holds = {plan: [state.index.holds[uid] for uid in plan.members] for plan in lesser}
    for plan in lesser:
        for uid in plan.members:
            trial.remove(uid)
    if state.planner.place(members, peers, trial):
        return False
    losers: list[Plan] = []
    check = HoldCheck(state.planner, state.index, members)
    for plan in sorted(lesser, key=lambda plan: plan.rank):
        start = trial.checkpoint()
        for hold in holds[plan]:
            trial.put(hold)
        nodes = {hold.node for hold in holds[plan]}
        is_in_the_way = check.is_broken_by(hold.pod for hold in holds[plan]) or any(
            map(state.planner.broken_holds, nodes)
        )
        if is_in_the_way or first_exceeded_limit(state.queues, pods):
            trial.undo(start)
            losers.append(plan)
    for plan in losers:
        drop_plan(state, plan, OUTRANKED)
    return True


def _lesser_plans(state: SchedulerState, pods: Sequence[Pod], shortfall: Shortfall) -> list[Plan]:
    own_queue = state.queues.queue_node_of(pods[0])

    def may_yield(plan: Plan) -> bool:
        """Within one Queue, or where there are none, only a higher priority counts."""
        if -plan.rank[0] < pods[0].priority:
            return True
        if plan.protected:
            return False
        return state.queues.queue_node_of(state.store.pods[min(plan.members)]) is not own_queue

    if pods[0].replaces_idle:
        return []
    plans = [plan for plan in state.plans if not plan.victims and may_yield(plan)]
    if shortfall.rejection or not (plans and state.planner.holds_may_be_in_the_way(shortfall)):
        return []
    request = quota_request_of(state.fair_share, pods)
    return [plan for plan in plans if outranks(state, request, plan)]
