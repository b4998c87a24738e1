"""What a waiter may use, and what a search on its behalf is told."""

import math
from collections.abc import Callable, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial

from extender.engine.gangs import Gang, Pending
from extender.engine.plans import Plan
from extender.engine.roster import Roster
from extender.engine.state import Engine
from extender.eviction.jobs import Job
from extender.eviction.law import Court, Party
from extender.eviction.losses import Part
from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.queues.limits import excess_of
from extender.queues.titles import Bid, bid_of, precedes

OUTRANKED = "the hold went to a pod that outranks it"


def right_of_way(
    engine: Engine, key: str, pods: Sequence[Pod], now: float
) -> AbstractContextManager[None]:
    """Lift the waiter's own reservation, and those that it may use.

    A pod that has room elsewhere leaves them alone, unless it will have ended in time.
    """
    if not engine.reservations.by_key:
        return nullcontext()
    engine.fairness.refresh()
    others = engine.reservations.open_to(pods, engine.unix_time(now))
    if others and len(pods) == 1 and not pods[0].tenure.deadline_seconds:
        fits = engine.rank(pods[0], engine.index.directory.all_rows).fitting_rows().size
        others = [] if fits and not excess_of(engine.queues, pods) else others
    return engine.reservations.lifted([key, *others])


def outranks(engine: Engine, bid: Bid, plan: Plan) -> bool:
    holds = [engine.index.holds[uid] for uid in sorted(plan.members)]
    theirs = bid_of(engine.fairness, [hold.pod for hold in holds], holds[0].node)
    rivals = engine.queues.account_of(bid.first) is not engine.queues.account_of(theirs.first)
    if plan.earned and rivals:
        return False
    return precedes(engine.fairness, bid, theirs, starving=False)


def is_being_ended(engine: Engine, pod: Pod) -> bool:
    """The pod's gang is being evicted, and the watch has yet to show it."""
    doomed = engine.docket.guards.doomed.keys()
    return bool(doomed) and any(
        not (doomed.isdisjoint(group.running.keys()) or group.stands_without(doomed))
        for group in engine.roster.groups_of(pod)
    )


def job_of(engine: Engine, waiting: Sequence[Pending]) -> Job:
    members = [(each.pod, each.shape) for each in waiting]
    return Job(members, engine.company_of([each.pod for each in waiting]))


def court_of(engine: Engine, now: float) -> Court:
    engine.fairness.refresh()
    parties = partial(_party_of, engine.roster, engine.index, cache(_last_founder))
    guards, may_move = engine.docket.guards, engine.config.consolidation
    return Court(engine.fairness, engine.tenants, guards, parties, engine.unix_time(now), may_move)


def _party_of(
    roster: Roster,
    index: Index,
    last_founder: Callable[[Gang], tuple[float, ...]],
    pod: Pod,
    lost: Set[str],
) -> Party | None:
    """A spare member goes alone, a spare subgroup whole, and else the whole gang."""
    groups = roster.groups_of(pod) if pod.gang else []
    if not groups:
        return Party([pod], since=pod.since)
    gang = groups[0]
    if gang.awaits:
        return None
    going, fallen = {pod.uid: pod}, None
    for group in reversed(groups):
        if not group.stands_without(going.keys() | (gang.running.keys() & lost)):
            going |= {uid: each for uid, each in group.running.items() if uid not in lost}
            fallen = group
    if fallen is None:
        return Party(
            [pod], part=Part.FOUNDER if _turn(pod) <= last_founder(groups[-1]) else Part.EXTRA
        )
    # None runs if an explanation has taken the members that hold room to have started.
    if not (fallen.running and fallen.pending.keys().isdisjoint(index.holds.keys())):
        return None
    # It has run since it last reached its minimum.
    starts = sorted(each.since for each in fallen.running.values())
    since = starts[min(max(fallen.needs.pods, 1), len(starts)) - 1]
    part = Part.WHOLE if fallen is gang or not any(gang.needs) else Part.EXTRA
    return Party(list(going.values()), True, part, since)


def _last_founder(group: Gang) -> tuple[float, ...]:
    """Return the turn of the last member that the group would start with."""
    founders = sorted(map(_turn, group.running.values()))[: group.needs.pods]
    return founders[-1] if founders else (-math.inf,)


def _turn(pod: Pod) -> tuple[int, int]:
    return pod.gang.turn if pod.gang else (0, 0)
