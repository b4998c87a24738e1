"""Say what Berth makes of a pod on every node, changing nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import isnan

import numpy as np
from msgspec.structs import replace

from extender.engine.admitting import gate_obstacle
from extender.engine.config import EvictionMode
from extender.engine.gangs import Door, Gang, Pending
from extender.engine.lineup import unknown_level
from extender.engine.making_room import DISABLED, PAUSED
from extender.engine.prioritize import scores_of
from extender.engine.rights import right_of_way
from extender.engine.sightings import overrun_of
from extender.engine.starvation import collection_words
from extender.engine.state import Engine
from extender.engine.telemetry import monitors_of
from extender.engine.waiters import attempt_gang
from extender.index.claims import Claim, State
from extender.index.directory import Offer
from extender.model.colocation import Statement
from extender.model.pod import Phase, Pod
from extender.model.refusal import Obstacle, Refusal
from extender.model.topology import LinkClass
from extender.placement.cohorts import Company, Shape
from extender.placement.ranking import tally
from extender.placement.shortfall import Shortfall
from extender.queues.limits import refusal_of
from extender.signals.summaries import breaches_of

NOT_LIVE = "nothing is evicted while a watch is not live"


@dataclass(slots=True)
class NodeVerdict:
    node: str
    refusal: Refusal | None = None
    score: int = 0
    parts: dict[str, int] = field(default_factory=dict)
    gpus: int = 0
    link_class: LinkClass | None = None
    held_for: tuple[str, ...] = ()
    fault: str = ""
    readings: dict[str, float | None] = field(default_factory=dict)
    """Of the metrics that its policies read: the highest, where a node has several."""
    breaches: list[str] = field(default_factory=list)
    lending: Statement | None = None


@dataclass(slots=True)
class Explanation:
    summary: str
    claim: Claim | None
    gpus: int
    gang: Gang | None
    nodes: list[NodeVerdict]
    """Those that fit, best first, then the refused."""
    counts: dict[Refusal, int]


def explain(
    engine: Engine, pod: Pod, offer: Offer, now: float, limit: int | None = None
) -> Explanation:
    """Judge the nodes as if the pod held and ran nowhere."""
    claim = engine.index.claims.get(pod.uid)
    key = engine.roster.key_of(pod)
    with right_of_way(engine, key, [pod], now):
        with engine.index.trial() as trial:
            trial.lift(pod.uid)
            nodes, counts = _judge(engine, pod, offer, limit)
        _add_readings(engine, pod, nodes, now)
        if claim:
            summary = _placed(engine, claim)
        else:
            summary = _held_back(engine, pod, now) or _prospects(offer, nodes, counts)
            summary = "; ".join(filter(None, (summary, *_remedies(engine, key, now))))
    gpus = engine.index.devices_of(claim) if claim else 0
    return Explanation(summary, claim, gpus, engine.roster.gang_of(pod), nodes, counts)


def _judge(
    engine: Engine, pod: Pod, offer: Offer, limit: int | None
) -> tuple[list[NodeVerdict], dict[Refusal, int]]:
    index = engine.index
    ranking = engine.rank(pod, offer.rows)
    if pod.fault:
        ranking.verdicts[:] = Refusal.BAD_POD
    elif not pod.managed:
        ranking.verdicts[:] = engine.planner.bare_verdicts(pod.demand, offer.rows)
    nodes = []
    best = ranking.best()
    order = np.concatenate([best, np.flatnonzero(ranking.verdicts)])[:limit]
    scores = scores_of(engine, pod, ranking, best)
    for place, at in enumerate(order.tolist()):
        name = index.directory.names[ranking.rows[at]]
        verdict = NodeVerdict(name, ranking.refusal(at), fault=index.nodes[name].fault)
        if verdict.refusal is None and pod.managed:
            verdict.score = scores[place]
            verdict.parts = ranking.parts(at)
        if verdict.refusal in (None, Refusal.NOT_LINKED, Refusal.NOT_ALIGNED):
            verdict.gpus = index.ledgers[name].choice_after_holds(pod)
            verdict.link_class = index.ledgers[name].link_class(verdict.gpus)
        holders = (hold.pod.key for hold in index.ledgers[name].holds.values())
        verdict.held_for = tuple(sorted(holders))
        nodes.append(verdict)
    counts = tally(ranking.verdicts)
    if offer.unknown:
        counts[Refusal.UNKNOWN_NODE] = len(offer.unknown)
        nodes += [NodeVerdict(name, Refusal.UNKNOWN_NODE) for name in offer.unknown]
    return nodes[:limit], counts


def _add_readings(engine: Engine, pod: Pod, nodes: list[NodeVerdict], now: float) -> None:
    rows = engine.index.directory.rows_of(each.node for each in nodes).tolist()
    if engine.lending and (pod.demand.qos.batch or pod.demand.qos.critical):
        for verdict, row in zip(nodes, rows, strict=True):
            verdict.lending = engine.lending.statement(row) if row >= 0 else None
    for monitor in monitors_of(engine, pod.demand):
        readings = engine.telemetry.readings_for(monitor.policy, now)
        for verdict, row in zip(nodes, rows, strict=True):
            if row >= 0:
                values = ((metric, float(each.high[row])) for metric, each in readings.items())
                verdict.readings |= {metric: None if isnan(v) else v for metric, v in values}
                verdict.breaches += breaches_of(monitor, readings, row)


def _remedies(engine: Engine, key: str, now: float) -> Iterator[str]:
    """Say what is being done to make room, or why nothing is."""
    if case := engine.docket.cases.get(next(engine.backlog.line_of(key))):
        if engine.config.evictions is EvictionMode.DISABLED:
            yield DISABLED
        yield case.note if engine.docket.fresh or engine.is_a_copy else NOT_LIVE
        if case.strikes and now < case.paused_until:
            yield PAUSED
    if key in engine.reservations.collecting:
        yield collection_words(engine.reservations.collecting[key])


def _placed(engine: Engine, claim: Claim) -> str:
    if claim.state is State.BOUND:
        node = engine.index.nodes.get(claim.node)
        overrun = overrun_of(node, claim.pod) if node else ""
        return "; ".join(filter(None, (f"bound to node {claim.node}", overrun)))
    if claim.state is State.BINDING:
        return f"being bound to node {claim.node}"
    plan = engine.plans.by_member[claim.pod.uid]
    if plan.victims:
        return f"node {claim.node} is held; preempted pods still to leave: {len(plan.victims)}"
    if len(plan.members) > 1:
        gathered = f"{len(plan.arrived)} of {len(plan.members)} members have reached /bind"
        return f"node {claim.node} is held; {gathered}"
    return f"node {claim.node} is held until kube-scheduler binds the pod"


def _held_back(engine: Engine, pod: Pod, now: float) -> str:
    """Say what stops the pod whichever nodes would fit it, or return ""."""
    if pod.phase is not Phase.ACTIVE:
        return f"finished on node {pod.node}"
    if pod.fault:
        return Obstacle(Refusal.BAD_POD, pod.fault).text
    if pod.gated:
        return "the pod has scheduling gates"
    pending = engine.roster.pending.get(pod.uid)
    gang = engine.roster.unstarted_gang_of(pod)
    named = pod.scheduler in engine.config.scheduler_names
    if pending and not (named or pending.ours or (gang and gang.ours)):
        return f"the pod names the scheduler {pod.scheduler}, which has not brought it to Berth"
    if pending and gang:
        obstacle = _gang_obstacle(engine, gang, now)
    else:
        obstacle = _obstacle_alone(engine, pod, now, listed=pending is not None)
    if pending and pending.door is Door.SHUT:
        obstacle = obstacle or gate_obstacle(engine, pending) or Obstacle(Refusal.GANG_QUEUED)
        return f"held at its queue's scheduling gate: {obstacle.full_text}"
    return obstacle.full_text if obstacle else ""


def _gang_obstacle(engine: Engine, gang: Gang, now: float) -> Obstacle | None:
    def attempt(members: list[Pending]) -> Shortfall | None:
        company = engine.company_of([each.pod for each in members])
        return _shortfall(engine, [(each.pod, each.shape) for each in members], company)

    return attempt_gang(engine, gang, now, attempt)


def _obstacle_alone(engine: Engine, pod: Pod, now: float, *, listed: bool) -> Obstacle | None:
    """A member that is not in the cluster stands for a whole gang of pods like it."""
    if pod.gang and pod.gang.awaits:
        return pod.gang.awaits
    if pod.gang and (obstacle := unknown_level(engine, pod.gang.localities)):
        return obstacle
    if listed or pod.gang is None or pod.gang.size <= 1:
        return engine.backed_off(pod.uid, now) or refusal_of(engine.queues, pod)
    copies = [replace(pod, uid=f"copy {number}") for number in range(pod.gang.size)]
    shortfall = _shortfall(engine, [(copy, Shape(pod.demand)) for copy in copies], Company())
    return shortfall.obstacle() if shortfall else None


def _shortfall(
    engine: Engine, members: list[tuple[Pod, Shape]], company: Company
) -> Shortfall | None:
    with engine.index.trial() as trial:
        return engine.planner.place(members, company, trial)


def _prospects(offer: Offer, nodes: list[NodeVerdict], counts: dict[Refusal, int]) -> str:
    fitting = offer.size - sum(counts.values())
    if not fitting:
        reasons = "; ".join(f"{refusal.text} ({count})" for refusal, count in counts.items())
        return f"0 of {offer.size} nodes fit" + (f": {reasons}" if reasons else "")
    if not nodes[0].score:
        return f"asks nothing of Berth; {fitting} of {offer.size} nodes pass"
    return f"{fitting} of {offer.size} nodes fit; the best is {nodes[0].node}"
