"""`/prioritize`: Berth's order of the nodes, squeezed into kube-scheduler's 0 to 10."""

import numpy as np
from numpy.typing import NDArray

from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.verbs.filter import SHORTLIST, SMALL_OFFER
from extender.index.columns import METRIC_SCORE_SCALE, UNMEASURED_SCORE
from extender.index.node_names import OfferedNodes
from extender.model.pod import Pod
from extender.placement.ranking import Ranking
from extender.placement.scores.telemetry import telemetry
from extender.state.state import SchedulerState

BEST_SCORE = 10
_STEPS = 7
"""From 9 down to 2, over the whole scale of a metric."""


def prioritize(
    state: SchedulerState, pod: Pod, offered_nodes: OfferedNodes
) -> list[tuple[str, int]]:
    """Return nodes with their scores, best first. A node that is left out scores 0.

    A held node stays first: kube-scheduler's choice should be the one `/filter` set aside.
    """
    node_names = state.index.node_names
    held = state.index.holds.get(pod.uid)
    whole = pod.has_soft_preferences or offered_nodes.size <= SMALL_OFFER
    scores: dict[str, int] = {}
    if state.synced and (pod.managed or held) and not pod.error:
        with (
            with_usable_reservations(state, pod.uid, [pod], state.cycle_at),
            state.index.trial() as trial,
        ):
            trial.remove(pod.uid)
            ranking = state.rank_nodes(pod, offered_nodes.rows)
        best = ranking.best(None if whole else state.config.shortlist or SHORTLIST)
        order = node_names.names_of(ranking.rows[best])
        if held and held.node in order[1:]:
            at = order.index(held.node)
            order.insert(0, order.pop(at))
            best[: at + 1] = np.roll(best[: at + 1], 1)
        scores = dict(zip(order, scores_of(state, pod, ranking, best), strict=True))
    if offered_nodes.size <= SMALL_OFFER:
        for name in (*node_names.names_of(offered_nodes.rows), *offered_nodes.unknown):
            scores.setdefault(name, 0)
    return list(scores.items())


def scores_of(
    state: SchedulerState, pod: Pod, ranking: Ranking, order: NDArray[np.int64]
) -> list[int]:
    """The first node alone gets 10. Each lower score takes twice as many nodes as the one above.

    Under a policy that prefers some readings, the scores fall with those instead.
    """
    policy_columns = state.index.table.policy_columns.get(pod.shape.policy)
    if policy_columns is None or policy_columns.metric_scores is None or not len(order):
        return [max(BEST_SCORE - place.bit_length(), 1) for place in range(len(order))]
    metric_scores = ranking.score(telemetry.__name__, order).tolist()
    top, scores = max(metric_scores), [BEST_SCORE]
    for gap in (top - each for each in metric_scores[1:]):
        # 1 is kept for nodes with no reading.
        own = max(BEST_SCORE - 1 - round(_STEPS * gap / METRIC_SCORE_SCALE), 2)
        scores.append(min(1 if gap > -UNMEASURED_SCORE // 2 else own, scores[-1]))
    return scores
