"""The answers of /filter: which nodes pass, and the reason for each that does not."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from extender.engine.allocate.nomination import SMALL_CLUSTER
from extender.index.node_names import OfferedNodes
from extender.model.pod import Pod
from extender.model.refusal import REASON_PREFIX, PodRefusal, Refusal
from extender.placement.ranking import Ranking, count_refusals
from extender.state.journal import PlacementReason
from extender.state.state import SchedulerState

SHORTLIST = 16
SMALL_OFFER = SMALL_CLUSTER
"""Replies to offers up to this size account for every node, for people who read them. Of a larger
one, kube-scheduler reads the refusals only when no node passes."""

_REASONS = {refusal.value: REASON_PREFIX + refusal.text for refusal in Refusal}


@dataclass(slots=True)
class FilterResult:
    """An answer of /filter, or the error that it fails with."""

    passed: list[str] = field(default_factory=list)
    """Best first."""
    all_passed: bool = False
    """The whole offer passes as it came, and `passed` does not list it."""
    refused: dict[str, str] = field(default_factory=dict)
    counts: dict[Refusal, int] = field(default_factory=dict)
    error: str = ""
    placement_reason: PlacementReason | None = None

    @property
    def any_passed(self) -> bool:
        return self.all_passed or bool(self.passed)


def shortlist(
    state: SchedulerState, pod: Pod, offer: OfferedNodes, ranking: Ranking
) -> FilterResult:
    """Pass the best few nodes, or all that fit if the pod has preferences of kube-scheduler's.

    Given one node, kube-scheduler skips scoring and /prioritize. In a large cluster that saving is
    worth more than its opinion on equally good nodes.
    """
    length = state.config.shortlist or (SHORTLIST if offer.size <= SMALL_OFFER else 1)
    best = ranking.best(None if pod.has_soft_preferences else max(length, 2))
    names = state.index.node_names.names_of(ranking.rows[best])
    passed = names if pod.has_soft_preferences else names[:length]
    result = _result(state, offer, passed, ranking.verdicts)
    if names:
        lead = (names[1], ranking.deciding_score(best[0], best[1])) if names[1:] else ("", "")
        fitting = offer.size - sum(result.counts.values())
        result.placement_reason = PlacementReason(names[0], fitting, *lead)
    return result


def only_node(state: SchedulerState, offer: OfferedNodes, node: str) -> FilterResult:
    """Pass a gang member's planned node, if it is offered, and no other."""
    elsewhere = offer.rows != state.index.node_infos[node].row
    verdicts = elsewhere.astype(np.uint8) * np.uint8(Refusal.PLANNED_ELSEWHERE)
    return _result(state, offer, [] if elsewhere.all() else [node], verdicts)


def keep_off_holds(state: SchedulerState, pod: Pod, offer: OfferedNodes) -> FilterResult:
    """Pass every node on which a pod that asks nothing of Berth would take no held room."""
    verdicts = state.planner.unmanaged_verdicts(pod, offer.rows)
    if not verdicts.any():
        return FilterResult(all_passed=True)
    passed = [*state.index.node_names.names_of(offer.rows[verdicts == 0]), *offer.unknown]
    return _result(state, OfferedNodes(offer.rows), passed, verdicts)


def refuse_all(state: SchedulerState, offer: OfferedNodes, refusal: PodRefusal) -> FilterResult:
    names = [*state.index.node_names.names_of(offer.rows), *offer.unknown]
    refused = dict.fromkeys(names, REASON_PREFIX + refusal.text)
    return FilterResult(refused=refused, counts={refusal.refusal: len(names)})


def _result(
    state: SchedulerState, offer: OfferedNodes, passed: list[str], verdicts: NDArray[np.uint8]
) -> FilterResult:
    result = FilterResult(passed, counts=count_refusals(verdicts))
    if offer.unknown:
        result.counts[Refusal.UNKNOWN_NODE] = len(offer.unknown)
        result.refused = dict.fromkeys(offer.unknown, _REASONS[Refusal.UNKNOWN_NODE])
    if not passed or offer.size <= SMALL_OFFER:
        refused = np.flatnonzero(verdicts)
        names = state.index.node_names.names_of(offer.rows[refused])
        reasons = map(_REASONS.__getitem__, verdicts[refused].tolist())
        result.refused.update(zip(names, reasons, strict=True))
    return result
