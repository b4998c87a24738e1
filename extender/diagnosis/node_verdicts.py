"""Each node's verdict and scores for one pod, as `/filter` and `/prioritize` would give them."""

from dataclasses import dataclass, field
from math import isnan
from typing import NamedTuple

import numpy as np

from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.missing_metrics import policy_states_of
from extender.engine.run_times import with_forecast_window
from extender.engine.verbs.prioritize import scores_of
from extender.index.node_names import OfferedNodes
from extender.model.colocation import LendingStatus
from extender.model.gpu_links import LinkClass
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.placement.ranking import count_refusals
from extender.state.state import SchedulerState
from extender.telemetry.status import describe_violations


@dataclass(slots=True)
class NodeVerdict:
    """Whether one node fits a pod, how well, and the facts behind that."""

    node: str
    refusal: Refusal | None = None
    score: int = 0
    parts: dict[str, int] = field(default_factory=dict)
    gpus: int = 0
    link_class: LinkClass | None = None
    held_for: tuple[str, ...] = ()
    """The other pods that have a hold on the node."""
    error: str = ""
    """What is wrong with the Node object."""
    readings: dict[str, float | None] = field(default_factory=dict)
    """By metric of the pod's policies: the node's highest reading, or None if it has none."""
    violations: list[str] = field(default_factory=list)
    lending: LendingStatus | None = None


class NodeVerdicts(NamedTuple):
    """The verdicts of the nodes that were offered."""

    nodes: list[NodeVerdict]
    """Those that fit, best first, then the refused. A limit may have cut the list short."""
    refused: dict[Refusal, int]
    """The number of nodes with each refusal, listed or not."""
    offered: int


def node_verdicts(
    state: SchedulerState, pod: Pod, offered: OfferedNodes, now: float, limit: int | None = None
) -> NodeVerdicts:
    """Evaluate the nodes as if the pod held and ran nowhere."""
    pod = with_forecast_window(state, pod)
    with (
        with_usable_reservations(state, state.store.key_of(pod), [pod], now),
        state.index.trial() as trial,
    ):
        trial.remove(pod.uid)
        verdicts = _evaluate(state, pod, offered, limit)
    _add_readings(state, pod, verdicts.nodes, now)
    return verdicts


def _evaluate(
    state: SchedulerState, pod: Pod, offered: OfferedNodes, limit: int | None
) -> NodeVerdicts:
    index = state.index
    ranking = state.rank_nodes(pod, offered.rows)
    if pod.error:
        ranking.verdicts[:] = Refusal.BAD_POD
    elif not pod.managed:
        ranking.verdicts[:] = state.planner.unmanaged_verdicts(pod, offered.rows)
    nodes = []
    best = ranking.best()
    order = np.concatenate([best, np.flatnonzero(ranking.verdicts)])[:limit]
    scores = scores_of(state, pod, ranking, best)
    for place, at in enumerate(order.tolist()):
        name = index.node_names.names[ranking.rows[at]]
        verdict = NodeVerdict(name, ranking.refusal(at), error=index.nodes[name].error)
        if verdict.refusal is None and pod.managed:
            verdict.score = scores[place]
            verdict.parts = ranking.scores(at)
        if verdict.refusal in (
            None,
            Refusal.NOT_LINKED,
            Refusal.LINKS_UNCERTAIN,
            Refusal.NOT_ALIGNED,
        ):
            verdict.gpus = index.node_infos[name].gpus_after_holds(pod)
            verdict.link_class = index.node_infos[name].link_class(verdict.gpus)
        held_for = (hold.pod.key for hold in index.node_infos[name].holds.values())
        verdict.held_for = tuple(sorted(held_for))
        nodes.append(verdict)
    counts = count_refusals(ranking.verdicts)
    if offered.unknown:
        counts[Refusal.UNKNOWN_NODE] = len(offered.unknown)
        nodes += [NodeVerdict(name, Refusal.UNKNOWN_NODE) for name in offered.unknown]
    return NodeVerdicts(nodes[:limit], counts, offered.size)


def _add_readings(state: SchedulerState, pod: Pod, nodes: list[NodeVerdict], now: float) -> None:
    rows = state.index.node_names.rows_of(each.node for each in nodes).tolist()
    if state.lending and (pod.shape.qos.batch or pod.shape.qos.critical):
        for verdict, row in zip(nodes, rows, strict=True):
            verdict.lending = state.lending.status(row, pod.shape) if row >= 0 else None
    for policy_state in policy_states_of(state, pod.shape):
        readings = state.telemetry.readings_for(policy_state.policy, now)
        for verdict, row in zip(nodes, rows, strict=True):
            if row >= 0:
                values = ((metric, float(each.high[row])) for metric, each in readings.items())
                verdict.readings |= {metric: None if isnan(v) else v for metric, v in values}
                verdict.violations += describe_violations(policy_state, readings, row)
