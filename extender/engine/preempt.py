"""`/preempt`: kube-scheduler proposes victims on several nodes; Berth allows at most one node."""

from collections.abc import Mapping
from typing import NamedTuple

from extender.engine.events import meet
from extender.engine.plans import Plan
from extender.engine.state import Engine
from extender.eviction.preemption import Clearance, choose_clearance
from extender.index.claims import State
from extender.model.pod import Pod


class Victims(NamedTuple):
    uids: tuple[str, ...]
    budget_violations: int = 0


def preempt(
    engine: Engine, pod: Pod, proposals: Mapping[str, Victims], now: float, *, fresh: bool = True
) -> dict[str, Victims]:
    """Return the proposals that may go ahead. `fresh` is whether the watches are live."""
    if pod.uid in engine.index.claims or engine.roster.is_deleted(pod.uid) or pod.node:
        return {}
    if not pod.managed:
        return {
            node: victims
            for node, victims in proposals.items()
            if not any(uid in engine.index.holds for uid in victims.uids)
            and not _protected(engine, pod, _known(engine, victims))
        }
    if not (engine.synced and fresh) or pod.fault or (pod.gang and not pod.gang.binds_nobody):
        return {}
    if engine.backed_off(pod.uid, now):
        return {}
    options = (_clearance(engine, pod, node, victims) for node, victims in proposals.items())
    chosen = choose_clearance(engine.index, engine.planner, pod, filter(None, options))
    if chosen is None:
        return {}
    if pod.uid:
        _take_hold(engine, pod, chosen, now)
    uids = tuple(victim.uid for victim in chosen.victims)
    return {chosen.node: Victims(uids)} if uids else {}


def _known(engine: Engine, victims: Victims) -> list[Pod]:
    pods = engine.roster.pods
    return [pods[uid] for uid in dict.fromkeys(victims.uids) if uid in pods]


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
        else:
            plans.add(engine.plans.by_member[uid])
    if _protected(engine, pod, running) or any(plan.priority >= pod.priority for plan in plans):
        return None
    return Clearance(node, tuple(running), tuple(uid for plan in plans for uid in plan.members))


def _protected(engine: Engine, pod: Pod, victims: list[Pod]) -> bool:
    """Other schedulers' pods stay, and no gang is left running below a minimum."""
    victims = [victim for victim in victims if not victim.terminating]
    schedulers = engine.config.scheduler_names | {pod.scheduler}
    if any(victim.scheduler not in schedulers for victim in victims):
        return True
    lost = {victim.uid for victim in victims}
    return any(
        gang.running.keys() - lost or any(uid in engine.index.holds for uid in gang.pending)
        for gang in {gang for victim in victims for gang in engine.roster.groups_of(victim)}
        if not gang.stands_without(lost)
    )


def _take_hold(engine: Engine, pod: Pod, chosen: Clearance, now: float) -> None:
    for uid in chosen.revoked:
        if plan := engine.plans.by_member.get(uid):
            engine.drop_plan(plan, "the hold went to a pod of higher priority")
    pod = meet(engine, pod, now).pod
    state = State.CLEARING if chosen.victims else State.PLANNED
    engine.index.put(engine.index.new_hold(pod, chosen.node, state))
    plan = engine.start_plan(pod.uid, pod.rank, [pod], now)
    if chosen.victims:
        engine.plans.await_victims(plan, {victim.uid for victim in chosen.victims})
