"""Say what Berth makes of a pod on every node, changing nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import isnan

import numpy as np
from msgspec.structs import replace

from extender.engine.allocate.allocate import attempt_gang
from extender.engine.allocate.members import unknown_level
from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.allocate.scheduling_gate import gate_refusal
from extender.engine.allocate.starvation import reservation_words
from extender.engine.devices.observed import overrun_of
from extender.engine.evict.preemption import DISABLED, PAUSED
from extender.engine.missing_metrics import policy_states_of
from extender.engine.verbs.prioritize import scores_of
from extender.index.allocations import Allocation, AllocationState
from extender.index.node_names import OfferedNodes
from extender.model.colocation import LendingStatus
from extender.model.gpu_links import LinkClass
from extender.model.pod import Pod, PodPhase
from extender.model.refusal import PodRefusal, Refusal
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import PlacementKey
from extender.placement.ranking import count_refusals
from extender.placement.shortfall import Shortfall
from extender.queues.limits import refusal_of
from extender.state.config import EvictionMode
from extender.state.gangs import Gang
from extender.state.pods import GateState, QueuedPod
from extender.state.state import SchedulerState
from extender.telemetry.status import describe_violations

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
    lending: LendingStatus | None = None


@dataclass(slots=True)
class Explanation:
    summary: str
    claim: Allocation | None
    gpus: int
    gang: Gang | None
    nodes: list[NodeVerdict]
    """Those that fit, best first, then the refused."""
    counts: dict[Refusal, int]


def explain(
    state: SchedulerState,
    pod: Pod,
    offered_nodes: OfferedNodes,
    now: float,
    limit: int | None = None,
) -> Explanation:
    """Judge the nodes as if the pod held and ran nowhere."""
    allocation = state.index.allocations.get(pod.uid)
    key = state.store.key_of(pod)
    with with_usable_reservations(state, key, [pod], now):
        with state.index.trial() as trial:
            trial.remove(pod.uid)
            nodes, counts = _judge(state, pod, offered_nodes, limit)
        _add_readings(state, pod, nodes, now)
        if allocation:
            summary = _placed(state, allocation)
        else:
            summary = _held_back(state, pod, now) or _prospects(offered_nodes, nodes, counts)
            summary = "; ".join(filter(None, (summary, *_remedies(state, key, now))))
    gpus = state.index.devices_of(allocation) if allocation else 0
    return Explanation(summary, allocation, gpus, state.store.gang_of(pod), nodes, counts)


def _judge(
    state: SchedulerState, pod: Pod, offered_nodes: OfferedNodes, limit: int | None
) -> tuple[list[NodeVerdict], dict[Refusal, int]]:
    index = state.index
    ranking = state.rank_nodes(pod, offered_nodes.rows)
    if pod.error:
        ranking.verdicts[:] = Refusal.BAD_POD
    elif not pod.managed:
        ranking.verdicts[:] = state.planner.unmanaged_verdicts(pod.shape, offered_nodes.rows)
    nodes = []
    best = ranking.best()
    order = np.concatenate([best, np.flatnonzero(ranking.verdicts)])[:limit]
    scores = scores_of(state, pod, ranking, best)
    for place, at in enumerate(order.tolist()):
        name = index.node_names.names[ranking.rows[at]]
        verdict = NodeVerdict(name, ranking.refusal(at), fault=index.nodes[name].error)
        if verdict.refusal is None and pod.managed:
            verdict.score = scores[place]
            verdict.parts = ranking.scores(at)
        if verdict.refusal in (None, Refusal.NOT_LINKED, Refusal.NOT_ALIGNED):
            verdict.gpus = index.node_infos[name].gpus_after_holds(pod)
            verdict.link_class = index.node_infos[name].link_class(verdict.gpus)
        holders = (hold.pod.key for hold in index.node_infos[name].holds.values())
        verdict.held_for = tuple(sorted(holders))
        nodes.append(verdict)
    counts = count_refusals(ranking.verdicts)
    if offered_nodes.unknown:
        counts[Refusal.UNKNOWN_NODE] = len(offered_nodes.unknown)
        nodes += [NodeVerdict(name, Refusal.UNKNOWN_NODE) for name in offered_nodes.unknown]
    return nodes[:limit], counts


def _add_readings(state: SchedulerState, pod: Pod, nodes: list[NodeVerdict], now: float) -> None:
    rows = state.index.node_names.rows_of(each.node for each in nodes).tolist()
    if state.lending and (pod.shape.qos.batch or pod.shape.qos.critical):
        for verdict, row in zip(nodes, rows, strict=True):
            verdict.lending = state.lending.status(row) if row >= 0 else None
    for policy_state in policy_states_of(state, pod.shape):
        readings = state.telemetry.readings_for(policy_state.policy, now)
        for verdict, row in zip(nodes, rows, strict=True):
            if row >= 0:
                values = ((metric, float(each.high[row])) for metric, each in readings.items())
                verdict.readings |= {metric: None if isnan(v) else v for metric, v in values}
                verdict.breaches += describe_violations(policy_state, readings, row)


def _remedies(state: SchedulerState, key: str, now: float) -> Iterator[str]:
    """Say what is being done to make room, or why nothing is."""
    unit = state.store.unit(key)
    if unit and (case := next(state.scheduling_queue.line_of(unit)).preemption):
        if state.config.evictions is EvictionMode.DISABLED:
            yield DISABLED
        yield case.note if state.watches_live or state.from_snapshot else NOT_LIVE
        if case.attempts and now < case.paused_until:
            yield PAUSED
    if key in state.reservations.starving:
        yield reservation_words(state.reservations.starving[key])


def _placed(state: SchedulerState, allocation: Allocation) -> str:
    if allocation.state is AllocationState.BOUND:
        node = state.index.nodes.get(allocation.node)
        overrun = overrun_of(node, allocation.pod) if node else ""
        return "; ".join(filter(None, (f"bound to node {allocation.node}", overrun)))
    if allocation.state is AllocationState.BINDING:
        return f"being bound to node {allocation.node}"
    plan = state.plans.by_member[allocation.pod.uid]
    if plan.victims:
        return f"node {allocation.node} is held; preempted pods still to leave: {len(plan.victims)}"
    if len(plan.members) > 1:
        gathered = f"{len(plan.waiting_pods)} of {len(plan.members)} members have reached /bind"
        return f"node {allocation.node} is held; {gathered}"
    return f"node {allocation.node} is held until kube-scheduler binds the pod"


def _held_back(state: SchedulerState, pod: Pod, now: float) -> str:
    """Say what stops the pod whichever nodes would fit it, or return ""."""
    if pod.phase is not PodPhase.ACTIVE:
        return f"finished on node {pod.node}"
    if pod.error:
        return PodRefusal(Refusal.BAD_POD, pod.error).text
    if pod.has_other_gate:
        return "the pod has scheduling gates"
    pending = state.store.pending.get(pod.uid)
    gang = state.store.unstarted_gang_of(pod)
    named = pod.scheduler in state.config.scheduler_names
    if pending and not (named or pending.adopted or (gang and gang.is_adopted)):
        return f"the pod names the scheduler {pod.scheduler}, which has not brought it to Berth"
    if pending and gang:
        pod_refusal = _gang_obstacle(state, gang, now)
    else:
        pod_refusal = _obstacle_alone(state, pod, now, listed=pending is not None)
    if pending and pending.gate is GateState.CLOSED:
        pod_refusal = pod_refusal or gate_refusal(state, pending) or PodRefusal(Refusal.GANG_QUEUED)
        return f"held at its queue's scheduling gate: {pod_refusal.full_text}"
    return pod_refusal.full_text if pod_refusal else ""


def _gang_obstacle(state: SchedulerState, gang: Gang, now: float) -> PodRefusal | None:
    def attempt(members: list[QueuedPod]) -> Shortfall | None:
        peers = state.peers_of([each.pod for each in members])
        return _shortfall(state, [(each.pod, each.placement_key) for each in members], peers)

    return attempt_gang(state, gang, now, attempt)


def _obstacle_alone(
    state: SchedulerState, pod: Pod, now: float, *, listed: bool
) -> PodRefusal | None:
    """A member that is not in the cluster stands for a whole gang of pods like it."""
    if pod.gang and pod.gang.blocked_by:
        return pod.gang.blocked_by
    if pod.gang and (pod_refusal := unknown_level(state, pod.gang.topology_requests)):
        return pod_refusal
    if listed or pod.gang is None or pod.gang.size <= 1:
        pending = state.store.pending.get(pod.uid)
        return (pending and pending.backoff_refusal(now)) or refusal_of(state.queues, pod)
    copies = [replace(pod, uid=f"copy {number}") for number in range(pod.gang.size)]
    shortfall = _shortfall(state, [(copy, PlacementKey(pod.shape)) for copy in copies], Peers())
    return shortfall.pod_refusal() if shortfall else None


def _shortfall(
    state: SchedulerState, members: list[tuple[Pod, PlacementKey]], peers: Peers
) -> Shortfall | None:
    with state.index.trial() as trial:
        return state.planner.place(members, peers, trial)


def _prospects(
    offered_nodes: OfferedNodes, nodes: list[NodeVerdict], counts: dict[Refusal, int]
) -> str:
    fitting = offered_nodes.size - sum(counts.values())
    if not fitting:
        reasons = "; ".join(f"{refusal.text} ({count})" for refusal, count in counts.items())
        return f"0 of {offered_nodes.size} nodes fit" + (f": {reasons}" if reasons else "")
    if not nodes[0].score:
        return f"asks nothing of Berth; {fitting} of {offered_nodes.size} nodes pass"
    return f"{fitting} of {offered_nodes.size} nodes fit; the best is {nodes[0].node}"
