"""`/bind`: the last check, and the gate where a gang's members wait for each other.

Every call to `arrive` leads to an `Answer`, at once or later, unless it is withdrawn.
"""

from typing import NamedTuple

from msgspec.structs import replace

from extender.engine.actions import Answer, Bind, Binding, Report
from extender.engine.gangs import Door, Gang, Pending
from extender.engine.holders import release_idle
from extender.engine.lineup import unknown_level
from extender.engine.plans import Plan
from extender.engine.rights import right_of_way
from extender.engine.state import NOT_SYNCED, Engine
from extender.engine.telemetry import policy_warning
from extender.engine.waiters import gang_obstacle, plan_waiters
from extender.index.claims import Claim, State
from extender.index.ledger import Ledger
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.queues.limits import refusal_of


class Arrival(NamedTuple):
    uid: str
    namespace: str
    name: str
    node: str


def arrive(engine: Engine, arrival: Arrival, now: float) -> None:
    """A second call for a pod replaces the first, so a refused one leaves nobody waiting."""
    withdraw(engine, arrival.uid)
    error = objection(engine, arrival)
    if error is None:
        error = _admit(engine, engine.roster.pending[arrival.uid], arrival.node, now)
    if error is not None:
        engine.outbox.append(Answer(arrival.uid, error))


def withdraw(engine: Engine, uid: str) -> None:
    """kube-scheduler hung up and has freed the pod's room, so the pod must not be bound now."""
    if plan := engine.plans.by_member.get(uid):
        plan.arrived.pop(uid, None)


def bind_succeeded(engine: Engine, uid: str) -> None:
    """The hold stays until the watch shows the pod, or its room would look free meanwhile."""
    if pending := engine.roster.pending.get(uid):
        pending.written = True
        engine.outbox.append(Answer(uid))


def bind_failed(engine: Engine, uid: str, cause: str, now: float, *, back_off: bool) -> None:
    """Release a hold whose Binding is certain not to exist."""
    hold = engine.index.holds.get(uid)
    if hold is None or hold.state is not State.BINDING:
        return
    engine.index.release(uid)
    engine.outbox.append(Answer(uid, cause))
    pod = engine.roster.pods[uid]
    key = engine.roster.key_of(pod)
    if back_off:
        engine.back_off(key, cause, now)
        engine.outbox.append(Report(hold.pod, "FailedBinding", cause))
    if gang := engine.roster.unstarted_gang_of(pod):
        _keep_place(engine, pod, hold.node, gang, now)
    release_idle(engine, hold.node, hold.cards, now)
    engine.review_node(hold.node)
    engine.reenlist(key)


def open_gate_if_complete(engine: Engine, plan: Plan) -> None:
    if len(plan.arrived) < len(plan.members):
        return
    holds = sorted((engine.index.holds[uid] for uid in plan.members), key=lambda h: h.sequence)
    if error := _start_binding(engine, holds):
        engine.drop_plan(plan, error)
    else:
        engine.plans.remove(plan)


def objection(engine: Engine, arrival: Arrival) -> str | None:
    """Return the answer if the request is not about a pending pod. Binding twice is harmless."""
    key = f"{arrival.namespace}/{arrival.name}"
    pod = engine.roster.pods.get(arrival.uid)
    if pod is None and engine.roster.is_deleted(arrival.uid):
        return f"pod {key} was deleted"
    if pod is None:
        unknown = f"unknown pod: Berth has not seen {key} with UID {arrival.uid}"
        return unknown if engine.synced else NOT_SYNCED
    if pod.key != key:
        return f"UID {arrival.uid} belongs to pod {pod.key}, not {key}"
    if pod.node:
        return "" if pod.node == arrival.node else f"pod {key} is already bound to node {pod.node}"
    if not (engine.roster.pending[pod.uid].ours or pod.scheduler in engine.config.scheduler_names):
        return f"pod {key} is not Berth's to bind: its scheduler is {pod.scheduler}"
    if pod.fault:
        return f"{Refusal.BAD_POD.text}: {pod.fault}"
    if pod.gated or engine.roster.pending[pod.uid].door is Door.SHUT:
        return f"pod {key} has scheduling gates"
    return NOT_SYNCED if pod.managed and not engine.synced else None


def _keep_place(engine: Engine, pod: Pod, node: str, gang: Gang, now: float) -> None:
    """Hold a member's node until it has tried again: the bound members are no use without it."""
    if (
        pod.uid in gang.pending
        and node in engine.index.nodes
        and not _hold_on(engine, pod, node, now)
    ):
        plan = engine.start_plan(pod.uid, pod.rank, [pod], now)
        if backoff := engine.backlog.backoffs.get(gang.key):
            plan.nudge_at = max(now, backoff.until)
            plan.expires_at = plan.nudge_at + engine.config.hold_seconds
    engine.drop_stray_plans(gang)


def _admit(engine: Engine, pending: Pending, node: str, now: float) -> str | None:
    """Return the answer, or None if it comes later."""
    pod = pending.pod
    hold = engine.index.holds.get(pod.uid)
    if hold and hold.state is State.BINDING:
        if hold.node != node:
            return f"pod {pod.key} is being bound to node {hold.node}"
        return "" if pending.written else None
    if engine.synced and node not in engine.index.nodes:
        return f"node {node}: {Refusal.UNKNOWN_NODE.text}"
    if hold is None and (gang := engine.roster.unstarted_gang_of(pod)):
        engine.adopt_gang_of(pod)
        plan_waiters(engine, now, down_to=pod.rank)
        if pod.uid not in engine.index.holds:
            return gang_obstacle(engine, gang).text
    plan = engine.plans.by_member.get(pod.uid)
    if plan and plan.victims:
        return Refusal.VICTIMS_LEAVING.text
    if refusal := _hold_on(engine, pod, node, now):
        return f"node {node}: {refusal.text}"
    plan = plan or engine.start_plan(pod.uid, pod.rank, [pod], now)
    pending.parked = False
    plan.arrived[pod.uid] = now
    engine.renew(plan, now)
    open_gate_if_complete(engine, plan)
    if hold and hold.node != node:
        engine.review_node(hold.node)
    return None


def _hold_on(engine: Engine, pod: Pod, node: str, now: float) -> Refusal | None:
    """Move or take the pod's hold. One that is already there was checked on every event."""
    index = engine.index
    hold = index.holds.get(pod.uid)
    if hold and hold.node == node:
        return None
    with right_of_way(engine, pod.uid, [pod], now), index.trial() as trial:
        trial.lift(pod.uid)
        rows, refusal = index.directory.offer([node]).rows, None
        if hold is None and (obstacle := refusal_of(engine.queues, pod)):
            refusal = obstacle.refusal
        elif not pod.managed:
            verdict = engine.planner.bare_verdicts(pod.demand, rows).sum()
            refusal = Refusal(int(verdict)) if verdict else None
        elif pod.gang and unknown_level(engine, pod.gang.localities):
            refusal = Refusal.UNKNOWN_LEVEL
        else:
            refusal = engine.rank(pod, rows).refusal(0)
        if refusal is None:
            trial.hold(pod, node)
            trial.commit()
    return refusal


def _start_binding(engine: Engine, holds: list[Claim]) -> str:
    """Fix the devices and ask for the writes, or return why not.

    The devices are predicted once more, as these pods now reach kubelet ahead of any other hold,
    and their holders ahead of them. That must cost neither them nor those holds what is required.
    """
    index, bindings = engine.index, []
    with index.trial() as trial:
        for planned in sorted(holds, key=lambda each: not each.cards):
            pod, node, ledger = planned.pod, planned.node, index.ledgers[planned.node]
            gpus = (
                ledger.admission(pod.demand, ledger.layout.unbound).gpus if pod.demand.gpus else 0
            )
            hold = index.new_hold(pod, node, State.BINDING)
            outdated = ledger.node.sightings.get(pod.key) if ledger.node else None
            hold = replace(hold, recorded_gpus=gpus, cards=planned.cards, outdated=outdated)
            trial.put(hold)
            if refusal := _undeliverable(ledger, hold):
                return f"node {node}: {refusal.text}"
            ordered = bool(gpus or (pod.demand.steps and ledger.node and ledger.node.zones))
            bindings.append(Binding(pod, node, ledger.devices_of(pod.uid), hold.cards, ordered))
        for node in sorted({hold.node for hold in holds}):
            if engine.planner.broken_holds(node):
                return f"node {node}: {Refusal.HELD.text}"
        trial.commit()
    engine.outbox.append(Bind(tuple(bindings)))
    for pod in (hold.pod for hold in holds):
        if warning := policy_warning(engine, pod):
            engine.outbox.append(Report(pod, "PolicyNotApplied", warning, series=pod.uid))
    return ""


def _undeliverable(ledger: Ledger, hold: Claim) -> Refusal | None:
    if ledger.devices_of(hold.pod.uid).bit_count() < hold.pod.demand.gpus + ledger.opened_by(hold):
        return Refusal.GPUS_BUSY
    if ledger.lacks_links(hold):
        return Refusal.NOT_LINKED
    if ledger.lacks_zone(hold):
        rejected = hold.pod.uid in ledger.layout.rejected
        return Refusal.NUMA_REJECTED if rejected else Refusal.NOT_ALIGNED
    return None
