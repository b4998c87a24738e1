"""Give holds to the waiting gangs and pods that fit, best rank first."""

import heapq
from collections.abc import Sequence

from extender.engine.plans import Plan
from extender.engine.roster import Gang, Pending
from extender.engine.state import Engine
from extender.index.cluster import Trial
from extender.model.pod import Pod, Rank
from extender.model.refusal import Obstacle, Refusal
from extender.placement.planner import Shape, Shortfall


def plan_waiters(engine: Engine, now: float, down_to: Rank | None = None) -> None:
    """Try the waiters that are due, down to a rank, until the work budget is spent.

    An attempt costs its pods or its writes to the index, whichever are more.
    """
    budget, table = engine.config.pass_budget, engine.index.table
    while engine.synced and budget > 0 and (key := engine.backlog.next_due(down_to)):
        pods, version = 1, table.version
        if gang := engine.roster.gangs.get(key):
            pods = _try_gang(engine, gang, now)
        else:
            _try_alone(engine, engine.roster.pending[key], now)
        budget -= max(pods, table.version - version)


def lineup(engine: Engine, gang: Gang, now: float) -> list[Pending] | Obstacle:
    """Return the members to place together, or why the gang is not to be planned now."""
    if obstacle := gang.obstacle() or engine.backed_off(gang.key, now):
        return obstacle
    if any(uid in engine.index.holds for uid in gang.pending):
        return Obstacle(Refusal.GANG_QUEUED, figures="other members are being bound")
    return heapq.nsmallest(gang.missing, gang.pending.values(), key=lambda each: each.pod.rank)


def gang_obstacle(engine: Engine, gang: Gang) -> Obstacle:
    """Say why a gang has no holds, going by the last attempt to plan it."""
    last = engine.backlog.obstacles.get(gang.key)
    return gang.obstacle() or last or Obstacle(Refusal.GANG_QUEUED)


def describe(shortfall: Shortfall) -> Obstacle:
    demand = shortfall.shape.demand
    gpus = f"{demand.gpus} {'linked ' * demand.needs_links}GPU{'s' * (demand.gpus != 1)}"
    figures = f"there is room for {shortfall.room} of the {shortfall.wanted} members with {gpus}"
    return Obstacle(Refusal.GANG_DOES_NOT_FIT, figures=figures)


def _try_gang(engine: Engine, gang: Gang, now: float) -> int:
    """Plan a gang if it fits, and return how many pods were tried."""
    members = lineup(engine, gang, now)
    if isinstance(members, Obstacle):
        engine.backlog.obstacles[gang.key] = members
        return 1
    if shortfall := _plan(engine, gang.key, gang.rank, members, now):
        engine.backlog.obstacles[gang.key] = describe(shortfall)
    return len(members)


def _try_alone(engine: Engine, pending: Pending, now: float) -> None:
    pod = pending.pod
    if engine.roster.unstarted_gang_of(pod) or engine.backed_off(pod.uid, now):
        # It comes back when its gang has started or its back-off is over.
        engine.backlog.remove(pod.uid)
    else:
        _plan(engine, pod.uid, pod.rank, [pending], now)


def _plan(
    engine: Engine, key: str, rank: Rank, waiting: Sequence[Pending], now: float
) -> Shortfall | None:
    members = [(pending.pod, pending.shape) for pending in waiting]
    with engine.index.trial() as trial:
        shortfall = engine.planner.place(members, trial)
        if shortfall and not _displace(engine, members, shortfall, trial):
            return shortfall
        trial.commit()
    engine.wake(engine.start_plan(key, rank, (pod for pod, _ in members), now))
    return None


def _displace(
    engine: Engine, members: Sequence[tuple[Pod, Shape]], shortfall: Shortfall, trial: Trial
) -> bool:
    """Place the members over the holds of lower priorities, and revoke the plans that lose out.

    Equal priorities never revoke each other, so two gangs cannot take turns at it.
    """
    priority = min(pod.priority for pod, _ in members)
    plans = engine.plans.by_key.values()
    lesser = [plan for plan in plans if plan.priority < priority and not plan.victims]
    if not (lesser and engine.planner.holds_may_be_in_the_way(shortfall)):
        return False
    holds = {plan: [engine.index.holds[uid] for uid in plan.members] for plan in lesser}
    for plan in lesser:
        for uid in plan.members:
            trial.lift(uid)
    if engine.planner.place(members, trial):
        return False
    losers: list[Plan] = []
    for plan in sorted(lesser, key=lambda plan: plan.rank):
        start = trial.checkpoint()
        for claim in holds[plan]:
            trial.put(claim)
        if any(engine.planner.broken_holds(node) for node in {each.node for each in holds[plan]}):
            trial.undo(start)
            losers.append(plan)
    for plan in losers:
        engine.drop_plan(plan, "the hold went to a pod of higher priority")
    return True
