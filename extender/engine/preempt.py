"""`/preempt`: kube-scheduler proposes victims on several nodes; Berth allows at most one node."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from extender.engine.config import EvictionMode
from extender.engine.events import enlist_unless_it_fits, meet
from extender.engine.evictions import Verdict, leave_to_scheduler
from extender.engine.gangs import Pending
from extender.engine.making_room import has_waited, make_room
from extender.engine.notices import PREEMPTED, eviction, preemption_words
from extender.engine.plans import Plan
from extender.engine.rights import OUTRANKED, court_of, job_of, outranks, right_of_way
from extender.engine.state import Engine
from extender.engine.telemetry import is_blinded
from extender.eviction.clearing import Progress, find_victims
from extender.eviction.law import Law
from extender.eviction.preemption import Clearance, choose_clearance, least_harmful
from extender.index.claims import State
from extender.model.pod import Pod
from extender.model.tenure import Recovery
from extender.queues.titles import bid_of


class Victims(NamedTuple):
    uids: tuple[str, ...]
    budget_violations: int = 0


def preempt(
    engine: Engine, pod: Pod, proposals: Mapping[str, Victims], now: float, *, fresh: bool = True
) -> dict[str, Victims]:
    """Return the one proposal that may go ahead, if any. `fresh` is whether the watches are live.

    Its victims count as leaving from then on, so the next call sees them gone.
    """
    known = pod.uid in engine.index.claims or engine.roster.is_deleted(pod.uid) or pod.node
    if known or not (engine.synced and fresh):
        return {}
    account = engine.queues.account_of(pod)
    is_planned = pod.managed or account is not None
    if is_planned and not _may_preempt(engine, pod, now):
        return {}
    # kube-scheduler knows nothing of queues or lost work, so Berth's own choice comes first.
    loses_work = any(_loses_work(engine, each.uids) for each in proposals.values())
    if (account or (pod.managed and loses_work)) and pod.uid and engine.docket.fresh:
        pending = meet(engine, pod, now)
        enlist_unless_it_fits(engine, pending, {})
        if engine.effort_left <= 0 or make_room(engine, pod.uid, pod.rank, [pending], now):
            return {}
    with right_of_way(engine, pod.uid, [pod], now):
        options = filter(None, (_clearance(engine, pod, *each) for each in proposals.items()))
        law = Law(court_of(engine, now), [pod])
        if is_planned:
            chosen = choose_clearance(engine.planner, law, options)
        else:
            own = _own_clearance(engine, law, proposals) if loses_work else []
            chosen = least_harmful(law, [*options, *own])
    if chosen is None or not _permitted(engine, pod, chosen, now):
        return {}
    if pod.uid and is_planned:
        _take_hold(engine, pod, chosen, now)
    uids = tuple(victim.uid for victim in chosen.victims)
    return {chosen.node: Victims(uids)} if uids else {}


def _loses_work(engine: Engine, uids: Iterable[str]) -> bool:
    victims = filter(None, map(engine.roster.pods.get, uids))
    return any(
        each.node and each.tenure.if_evicted.recovery is not Recovery.REPLACED for each in victims
    )


def _own_clearance(engine: Engine, law: Law, proposals: Mapping[str, Victims]) -> list[Clearance]:
    """For a pod that Berth holds nothing for: its own choice of victims, if on a proposed node."""
    [pod], progress = law.pods, Progress()
    if pod.has_unseen_ties or engine.effort_left <= 0:
        return []
    court = law.court._replace(may_move=False)
    clearing = find_victims(engine.planner, court, job_of(engine, [Pending(pod)]), progress)
    engine.effort_left -= progress.take_effort()
    if clearing is None or (node := clearing.holds[0].node) not in proposals:
        return []
    uids = tuple(claim.pod.uid for loss in clearing.losses for claim in loss.claims)
    return [*filter(None, [_clearance(engine, pod, node, Victims(uids))])]


def _may_preempt(engine: Engine, pod: Pod, now: float) -> bool:
    alone = pod.gang is None or pod.gang.binds_nobody
    hindered = pod.fault or engine.backed_off(pod.uid, now) or engine.queues.bar(pod)
    return alone and not (hindered or is_blinded(engine, [pod])) and has_waited(engine, pod, now)


def _permitted(engine: Engine, pod: Pod, chosen: Clearance, now: float) -> bool:
    """kube-scheduler deletes these itself, but the switch and the cap hold all the same."""
    staying = [victim for victim in chosen.victims if not engine.index.claims[victim.uid].leaving]
    if not (staying and pod.uid):
        return not staying or engine.config.evictions is EvictionMode.ENABLED
    evictions = [
        eviction(victim, PREEMPTED, preemption_words(victim, f"pod {pod.key}", pod))
        for victim in staying
    ]
    return leave_to_scheduler(engine, evictions, now) is Verdict.GRANTED


def _clearance(engine: Engine, pod: Pod, node: str, victims: Victims) -> Clearance | None:
    """Sort a proposal into pods to delete and holds to revoke, or turn it down.

    To kube-scheduler, a pod that waits in `/bind` looks like a running one.
    """
    if node not in engine.index.nodes or victims.budget_violations or not victims.uids:
        return None
    running: list[Pod] = []
    plans: set[Plan] = set()
    for uid in dict.fromkeys(victims.uids):
        claim = engine.index.claims.get(uid)
        if claim is None or claim.node != node or claim.state is State.BINDING:
            return None
        if claim.state is State.BOUND:
            running.append(claim.pod)
        elif uid in engine.plans.by_member:
            plans.add(engine.plans.by_member[uid])
        else:
            return None
    bid = bid_of(engine.fairness, [pod])
    if _protected(engine, pod, running) or not all(outranks(engine, bid, plan) for plan in plans):
        return None
    return Clearance(node, tuple(running), tuple(uid for plan in plans for uid in plan.members))


def _protected(engine: Engine, pod: Pod, victims: list[Pod]) -> bool:
    """Other schedulers' pods stay, and no gang is left running below a minimum."""
    victims = [victim for victim in victims if not victim.terminating]
    schedulers = engine.config.scheduler_names | {pod.scheduler}
    if any(victim.scheduler not in schedulers for victim in victims):
        return True
    lost = {victim.uid for victim in victims} | engine.docket.guards.doomed.keys()
    return any(
        gang.running.keys() - lost or any(uid in engine.index.holds for uid in gang.pending)
        for gang in {gang for victim in victims for gang in engine.roster.groups_of(victim)}
        if not gang.stands_without(lost)
    )


def _take_hold(engine: Engine, pod: Pod, chosen: Clearance, now: float) -> None:
    for uid in chosen.revoked:
        if plan := engine.plans.by_member.get(uid):
            engine.drop_plan(plan, OUTRANKED)
    pod = meet(engine, pod, now).pod
    state = State.CLEARING if chosen.victims else State.PLANNED
    engine.index.put(engine.index.new_hold(pod, chosen.node, state))
    plan = engine.start_plan(pod.uid, pod.rank, [pod], now)
    if chosen.victims:
        engine.await_victims(plan, {victim.uid for victim in chosen.victims})
