"""Give holds to the waiting gangs and pods that fit, best rank first."""

from collections.abc import Callable, Sequence

from extender.engine.admitting import admit_within_ceilings
from extender.engine.gangs import Gang, Pending
from extender.engine.lineup import is_complete, lineup, unready
from extender.engine.nominating import LARGE_GANG, may_nominate, nominate
from extender.engine.plans import Plan
from extender.engine.rights import OUTRANKED, is_being_ended, outranks, right_of_way
from extender.engine.state import Engine
from extender.index.cluster import Trial
from extender.model.pod import Pod, Rank
from extender.model.refusal import Obstacle, Refusal
from extender.placement.cohorts import Company, Shape
from extender.placement.shortfall import Shortfall
from extender.queues.books import Charge, add_to
from extender.queues.limits import excess_of
from extender.queues.titles import bid_of

_LINEUPS_TRIED = 3


def plan_waiters(engine: Engine, now: float, down_to: Rank | None = None) -> None:
    """Try the waiters that are due, down to a rank, until the work budget is spent.

    An attempt costs its pods or its writes to the index, whichever are more.
    """
    budget, table = engine.config.pass_budget, engine.index.table
    if engine.queues.by_name:
        # Ranks say nothing across queues. Where room is short, all take their turn.
        down_to = None
        if engine.synced and engine.newcomers and engine.fairness.is_contended():
            while engine.newcomers:
                engine.enlist(engine.newcomers.popitem()[1])
    while engine.synced and budget > 0 and (key := engine.backlog.next_due(down_to)):
        pods, version = 1, table.version
        if gang := engine.roster.gangs.get(key):
            pods = _try_gang(engine, gang, now)
        else:
            _try_alone(engine, engine.roster.pending[key], now)
        budget -= max(pods, table.version - version)


def gang_obstacle(engine: Engine, gang: Gang) -> Obstacle:
    """Say why a gang has no holds, going by the last attempt to plan it."""
    last = engine.backlog.obstacles.get(gang.key)
    return unready(engine, gang) or last or Obstacle(Refusal.GANG_QUEUED)


def attempt_gang(
    engine: Engine, gang: Gang, now: float, attempt: Callable[[list[Pending]], Shortfall | None]
) -> Obstacle | None:
    """Try a gang's minimum. If it has members to spare, those that found no room stand aside."""
    if obstacle := unready(engine, gang) or engine.backed_off(gang.key, now):
        return obstacle
    if any(uid in engine.index.holds for uid in gang.pending):
        return Obstacle(Refusal.GANG_QUEUED, figures="other members are being bound")
    short: dict[Shape, Shortfall] = {}
    tried: list[set[str]] = []
    while len(tried) < _LINEUPS_TRIED:
        members = lineup(gang, {shape: each.room for shape, each in short.items()})
        if (uids := {each.pod.uid for each in members}) in tried:
            break
        tried.append(uids)
        if (shortfall := attempt(members)) is None:
            return None
        short[shortfall.shape] = shortfall
    return next(iter(short.values())).obstacle()


def _try_gang(engine: Engine, gang: Gang, now: float) -> int:
    """Plan a gang if it fits, and return how many pods were tried."""
    if not gang.forming:
        # It is a subgroup, and comes back when the group around it has started.
        engine.backlog.remove(gang.key)
        return 1
    collection = engine.reservations.collecting.get(gang.key)
    if collection and collection.blockers and len(collection.members) >= LARGE_GANG:
        # Each attempt lifts every one of its holds. The hearings make one a second.
        return 1
    tried = 1

    def attempt(members: list[Pending]) -> Shortfall | None:
        nonlocal tried
        tried += len(members)
        return _take_turn(engine, gang.key, gang.rank, members, now)

    if obstacle := attempt_gang(engine, gang, now, attempt):
        engine.backlog.obstacles[gang.key] = obstacle
        if obstacle.refusal is Refusal.UNKNOWN_LEVEL and is_complete(gang):
            # Nodes that have the level may yet be bought.
            admit_within_ceilings(engine, list(gang.pending.values()))
    return tried


def _try_alone(engine: Engine, pending: Pending, now: float) -> None:
    pod = pending.pod
    if engine.roster.unstarted_gang_of(pod) or engine.backed_off(pod.uid, now):
        # It comes back when its gang has started or its back-off is over.
        engine.backlog.remove(pod.uid)
    else:
        _take_turn(engine, pod.uid, pod.rank, [pending], now)


def _take_turn(
    engine: Engine, key: str, rank: Rank, waiting: Sequence[Pending], now: float
) -> Shortfall | None:
    shortfall = try_plan(engine, key, rank, waiting, now)
    if shortfall and shortfall.excess:
        if key not in engine.reservations.by_key:
            need = Charge()
            for each in waiting:
                add_to(need, engine.queues.books.least(each.pod))
            engine.backlog.met_ceiling(key, need)
    elif shortfall and not (shortfall.barred or shortfall.used_up):
        engine.backlog.found_no_room(key)
    return shortfall


def try_plan(
    engine: Engine, key: str, rank: Rank, waiting: Sequence[Pending], now: float
) -> Shortfall | None:
    members = [(pending.pod, pending.shape) for pending in waiting]
    pods = [pending.pod for pending in waiting]
    if is_being_ended(engine, pods[0]):
        return Shortfall(members[0][1], len(pods), 0, barred=Obstacle(Refusal.GANG_QUEUED))
    company = engine.company_of(pods)
    with right_of_way(engine, key, pods, now), engine.index.trial() as trial:
        shortfall = engine.planner.place(members, company, trial)
        placed = shortfall is None or _displace(engine, members, company, shortfall, trial)
        if placed:
            trial.commit()
    if shortfall and not placed:
        if not shortfall.barred:
            admit_within_ceilings(engine, waiting)
        return shortfall
    plan = engine.start_plan(key, rank, pods, now)
    plan.earned |= shortfall is not None
    if len(pods) >= LARGE_GANG or all(may_nominate(engine, pod) for pod in pods):
        # kube-scheduler takes them in the order in which they came.
        gang = engine.roster.gangs.get(key)
        came = [uid for uid in gang.pending if uid in plan.members] if gang else plan.members
        nominate(engine, map(engine.roster.pods.__getitem__, came))
    else:
        engine.wake(plan)
    return None


def _displace(
    engine: Engine,
    members: Sequence[tuple[Pod, Shape]],
    company: Company,
    shortfall: Shortfall,
    trial: Trial,
) -> bool:
    """Place the members over the holds that they outrank, and revoke the plans that lose out.

    Equals never revoke each other, so two gangs cannot take turns at it.
    """
    pods = [pod for pod, _ in members]
    if not (lesser := _lesser_plans(engine, pods, shortfall)):
        return False
    holds = {plan: [engine.index.holds[uid] for uid in plan.members] for plan in lesser}
    for plan in lesser:
        for uid in plan.members:
            trial.lift(uid)
    if engine.planner.place(members, company, trial):
        return False
    losers: list[Plan] = []
    for plan in sorted(lesser, key=lambda plan: plan.rank):
        start = trial.checkpoint()
        for claim in holds[plan]:
            trial.put(claim)
        nodes = {each.node for each in holds[plan]}
        if any(map(engine.planner.broken_holds, nodes)) or excess_of(engine.queues, pods):
            trial.undo(start)
            losers.append(plan)
    for plan in losers:
        engine.drop_plan(plan, OUTRANKED)
    return True


def _lesser_plans(engine: Engine, pods: Sequence[Pod], shortfall: Shortfall) -> list[Plan]:
    account, roster = engine.queues.account_of(pods[0]), engine.roster

    def may_yield(plan: Plan) -> bool:
        """Within one queue, or where there are none, only a higher priority counts."""
        return (
            plan.priority < pods[0].priority
            or engine.queues.account_of(roster.pods[min(plan.members)]) is not account
        )

    plans = [plan for plan in engine.plans.by_key.values() if not plan.victims and may_yield(plan)]
    if shortfall.barred or not (plans and engine.planner.holds_may_be_in_the_way(shortfall)):
        return []
    bid = bid_of(engine.fairness, pods)
    return [plan for plan in plans if outranks(engine, bid, plan)]
