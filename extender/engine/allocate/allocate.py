"""Give holds to the waiting gangs and pods that fit, best rank first."""

from collections.abc import Callable, Sequence

from extender.engine.allocate.members import is_complete, select_members, unready_reason
from extender.engine.allocate.nomination import LARGE_GANG, may_nominate, nominate
from extender.engine.allocate.precedence import (
    OUTRANKED,
    is_gang_being_evicted,
    outranks,
    with_usable_reservations,
)
from extender.engine.allocate.scheduling_gate import ungate_within_limits
from extender.index.cluster import Trial
from extender.model.pod import Pod, Rank
from extender.model.refusal import PodRefusal, Refusal
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import PlacementKey
from extender.placement.shortfall import Shortfall
from extender.queues.entitlement import quota_request_of
from extender.queues.limits import first_exceeded_limit
from extender.queues.usage import QuotaCharge, add_to
from extender.state.gangs import Gang
from extender.state.plans import Plan
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState

_LINEUPS_TRIED = 3


def allocate(state: SchedulerState, now: float, down_to: Rank | None = None) -> None:
    """Try the waiters that are due, down to a rank, until the work budget is spent.

    An attempt costs its pods or its writes to the index, whichever are more.
    """
    budget, table = state.config.cycle_budget, state.index.table
    if state.queues.by_name:
        # Ranks say nothing across queues. Where room is short, all take their turn.
        down_to = None
        if state.synced and state.newcomers and state.fair_share.is_contended():
            while state.newcomers:
                state.enlist(state.newcomers.popitem()[1])
    while state.synced and budget > 0 and (key := state.scheduling_queue.next_due(down_to)):
        pods, version = 1, table.version
        if gang := state.store.gangs.get(key):
            pods = _try_gang(state, gang, now)
        else:
            _try_alone(state, state.store.pending[key], now)
        budget -= max(pods, table.version - version)


def gang_refusal(state: SchedulerState, gang: Gang) -> PodRefusal:
    """Say why a gang has no holds, going by the last attempt to plan it."""
    last = state.scheduling_queue.obstacles.get(gang.key)
    return unready_reason(state, gang) or last or PodRefusal(Refusal.GANG_QUEUED)


def attempt_gang(
    state: SchedulerState,
    gang: Gang,
    now: float,
    attempt: Callable[[list[QueuedPod]], Shortfall | None],
) -> PodRefusal | None:
    """Try a gang's minimum. If it has members to spare, those that found no room stand aside."""
    if pod_refusal := unready_reason(state, gang) or state.backed_off(gang.key, now):
        return pod_refusal
    if any(uid in state.index.holds for uid in gang.pending):
        return PodRefusal(Refusal.GANG_QUEUED, figures="other members are being bound")
    short: dict[PlacementKey, Shortfall] = {}
    tried: list[set[str]] = []
    while len(tried) < _LINEUPS_TRIED:
        members = select_members(
            gang, {placement_key: each.room for placement_key, each in short.items()}
        )
        if (uids := {each.pod.uid for each in members}) in tried:
            break
        tried.append(uids)
        if (shortfall := attempt(members)) is None:
            return None
        short[shortfall.key] = shortfall
    return next(iter(short.values())).pod_refusal()


def _try_gang(state: SchedulerState, gang: Gang, now: float) -> int:
    """Plan a gang if it fits, and return how many pods were tried."""
    if not gang.starts_together:
        # It is a subgroup, and comes back when the group around it has started.
        state.scheduling_queue.remove(gang.key)
        return 1
    reservation = state.reservations.starving.get(gang.key)
    if reservation and reservation.blockers and len(reservation.members) >= LARGE_GANG:
        # Each attempt lifts every one of its holds. The hearings make one a second.
        return 1
    tried = 1

    def attempt(members: list[QueuedPod]) -> Shortfall | None:
        nonlocal tried
        tried += len(members)
        return _take_turn(state, gang.key, gang.rank, members, now)

    if pod_refusal := attempt_gang(state, gang, now, attempt):
        state.scheduling_queue.obstacles[gang.key] = pod_refusal
        if pod_refusal.refusal is Refusal.UNKNOWN_LEVEL and is_complete(gang):
            # Nodes that have the level may yet be bought.
            ungate_within_limits(state, list(gang.pending.values()))
    return tried


def _try_alone(state: SchedulerState, pending: QueuedPod, now: float) -> None:
    pod = pending.pod
    if state.store.unstarted_gang_of(pod) or state.backed_off(pod.uid, now):
        # It comes back when its gang has started or its back-off is over.
        state.scheduling_queue.remove(pod.uid)
    else:
        _take_turn(state, pod.uid, pod.rank, [pending], now)


def _take_turn(
    state: SchedulerState, key: str, rank: Rank, waiting: Sequence[QueuedPod], now: float
) -> Shortfall | None:
    shortfall = try_plan(state, key, rank, waiting, now)
    if shortfall and shortfall.limit_exceeded:
        if key not in state.reservations.by_key:
            need = QuotaCharge()
            for each in waiting:
                add_to(need, state.queues.usage.min_charge(each.pod))
            state.scheduling_queue.hit_limit(key, need)
    elif shortfall and not (shortfall.rejection or shortfall.used_up_models):
        state.scheduling_queue.found_no_room(key)
    return shortfall


def try_plan(
    state: SchedulerState, key: str, rank: Rank, waiting: Sequence[QueuedPod], now: float
) -> Shortfall | None:
    members = [(pending.pod, pending.placement_key) for pending in waiting]
    pods = [pending.pod for pending in waiting]
    if is_gang_being_evicted(state, pods[0]):
        return Shortfall(members[0][1], len(pods), 0, rejection=PodRefusal(Refusal.GANG_QUEUED))
    peers = state.peers_of(pods)
    with with_usable_reservations(state, key, pods, now), state.index.trial() as trial:
        shortfall = state.planner.place(members, peers, trial)
        placed = shortfall is None or _displace(state, members, peers, shortfall, trial)
        if placed:
            trial.commit()
    if shortfall and not placed:
        if not shortfall.rejection:
            ungate_within_limits(state, waiting)
        return shortfall
    plan = state.start_plan(key, rank, pods, now)
    plan.protected |= shortfall is not None
    if len(pods) >= LARGE_GANG or all(may_nominate(state, pod) for pod in pods):
        # kube-scheduler takes them in the order in which they came.
        gang = state.store.gangs.get(key)
        came = [uid for uid in gang.pending if uid in plan.members] if gang else plan.members
        nominate(state, map(state.store.pods.__getitem__, came))
    else:
        state.wake(plan)
    return None


def _displace(
    state: SchedulerState,
    members: Sequence[tuple[Pod, PlacementKey]],
    peers: Peers,
    shortfall: Shortfall,
    trial: Trial,
) -> bool:
    """Place the members over the holds that they outrank, and revoke the plans that lose out.

    Equals never revoke each other, so two gangs cannot take turns at it.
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
    for plan in sorted(lesser, key=lambda plan: plan.rank):
        start = trial.checkpoint()
        for allocation in holds[plan]:
            trial.put(allocation)
        nodes = {each.node for each in holds[plan]}
        if any(map(state.planner.broken_holds, nodes)) or first_exceeded_limit(state.queues, pods):
            trial.undo(start)
            losers.append(plan)
    for plan in losers:
        state.drop_plan(plan, OUTRANKED)
    return True


def _lesser_plans(state: SchedulerState, pods: Sequence[Pod], shortfall: Shortfall) -> list[Plan]:
    queue_node, store = state.queues.queue_node_of(pods[0]), state.store

    def may_yield(plan: Plan) -> bool:
        """Within one queue, or where there are none, only a higher priority counts."""
        return (
            plan.priority < pods[0].priority
            or state.queues.queue_node_of(store.pods[min(plan.members)]) is not queue_node
        )

    plans = [plan for plan in state.plans.by_key.values() if not plan.victims and may_yield(plan)]
    if shortfall.rejection or not (plans and state.planner.holds_may_be_in_the_way(shortfall)):
        return []
    quota_request = quota_request_of(state.fair_share, pods)
    return [plan for plan in plans if outranks(state, quota_request, plan)]
