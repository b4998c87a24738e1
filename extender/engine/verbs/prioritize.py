"""/prioritize: Berth's order of the nodes, as scores on kube-scheduler's scale of 0 to 10."""

import numpy as np
from numpy.typing import NDArray

from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.verbs.filter_result import SHORTLIST, SMALL_OFFER
from extender.index.columns import METRIC_SCORE_SCALE, UNMEASURED_SCORE
from extender.index.node_names import OfferedNodes
from extender.model.pod import Pod
from extender.placement.ranking import Ranking
from extender.placement.scores.telemetry import telemetry
from extender.state.state import SchedulerState

BEST_SCORE = 10

_STEPS = 7
"""From 9 down to 2, over the whole scale of a metric."""


def prioritize(state: SchedulerState, pod: Pod, offer: OfferedNodes) -> list[tuple[str, int]]:
    """Return nodes with their scores, best first. A node that is left out scores 0.

    A held node stays first, so that kube-scheduler chooses the one that /filter set aside.
    """
    index, held = state.index, state.index.holds.get(pod.uid)
    score_all = pod.has_soft_preferences or offer.size <= SMALL_OFFER
    scores: dict[str, int] = {}
    if state.synced and (pod.managed or held) and not pod.error:
        with (
            with_usable_reservations(state, pod.uid, [pod], state.cycle_at),
            index.trial() as trial,
        ):
            trial.remove(pod.uid)
            ranking = state.rank_nodes(pod, offer.rows)
        best = ranking.best(None if score_all else state.config.shortlist or SHORTLIST)
        order = index.node_names.names_of(ranking.rows[best])
        if held and held.node in order[1:]:
            at = order.index(held.node)
            order.insert(0, order.pop(at))
            best[: at + 1] = np.roll(best[: at + 1], 1)
        scores = dict(zip(order, scores_of(state, pod, ranking, best), strict=True))
    if offer.size <= SMALL_OFFER:
        for name in (*index.node_names.names_of(offer.rows), *offer.unknown):
            scores.setdefault(name, 0)
    return list(scores.items())


def scores_of(
    state: SchedulerState, pod: Pod, ranking: Ranking, order: NDArray[np.int64]
) -> list[int]:
    """Score nodes that are in order: 10 for the first, 9 for the next, 8 for the next two, ...

    Under a policy with `scheduleonmetric`, the scores fall with the readings instead.
    """
    columns = state.index.table.policy_columns.get(pod.shape.policy)
    if columns is None or columns.metric_scores is None or not len(order):
        return [max(BEST_SCORE - place.bit_length(), 1) for place in range(len(order))]
    metric_scores = ranking.score(telemetry.__name__, order).tolist()
    top, scores = max(metric_scores), [BEST_SCORE]
    for gap in (top - each for each in metric_scores[1:]):
        # 1 is kept for nodes with no reading.
        own = max(BEST_SCORE - 1 - round(_STEPS * gap / METRIC_SCORE_SCALE), 2)
        scores.append(min(1 if gap > -UNMEASURED_SCORE // 2 else own, scores[-1]))
    return scores
