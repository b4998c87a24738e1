"""`/prioritize`: Berth's order of the nodes, squeezed into kube-scheduler's 0 to 10."""

from extender.engine.filter import SHORTLIST, SMALL_OFFER
from extender.engine.rights import right_of_way
from extender.engine.state import Engine
from extender.index.directory import Offer
from extender.model.pod import Pod

BEST_SCORE = 10


def prioritize(engine: Engine, pod: Pod, offer: Offer) -> list[tuple[str, int]]:
    """Return nodes with their scores, best first. A node that is left out scores 0.

    A held node stays first: kube-scheduler's choice should be the one `/filter` set aside.
    """
    directory = engine.index.directory
    held = engine.index.holds.get(pod.uid)
    whole = pod.has_soft_preferences or offer.size <= SMALL_OFFER
    order: list[str] = []
    if engine.synced and (pod.managed or held) and not pod.fault:
        with right_of_way(engine, pod.uid, [pod], engine.passed_at), engine.index.trial() as trial:
            trial.lift(pod.uid)
            ranking = engine.rank(pod, offer.rows)
        best = ranking.best(None if whole else engine.config.shortlist or SHORTLIST)
        order = directory.names_of(ranking.rows[best])
        if held and held.node in order:
            order.remove(held.node)
            order.insert(0, held.node)
    scores = {name: score_at(place) for place, name in enumerate(order)}
    if offer.size <= SMALL_OFFER:
        for name in (*directory.names_of(offer.rows), *offer.unknown):
            scores.setdefault(name, 0)
    return list(scores.items())


def score_at(place: int) -> int:
    """The first node alone gets 10. Each lower score takes twice as many nodes as the one above."""
    return max(BEST_SCORE - place.bit_length(), 1)
