import numpy as np
from numpy.typing import NDArray

from extender.index.load import footprint
from extender.model.colocation import LENDING
from extender.model.refusal import Refusal
from extender.placement.candidates import Candidates


def within_what_is_lent(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse a batch pod more than the node lends now, which its status may not show yet."""
    table, demand, rows = candidates.table, candidates.demand, candidates.rows
    if not demand.qos.batch:
        return None
    closed = table.advice[LENDING].verdicts.values.take(rows)
    full = (table.load.batch_copies(demand, rows) == 0) * np.uint8(Refusal.NOT_ENOUGH_LENT)
    return np.where(closed, closed, full)


def cool_enough(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse a latency-critical pod a node that services, with it, would make hot.

    Batch pods do not count: they give way. The pod itself counts for at most half of what is
    allowed, or a large one could go nowhere.
    """
    load, rows = candidates.table.load, candidates.rows
    if not candidates.demand.qos.critical:
        return None
    hot = load.hot.values.take(rows, 0)
    others = load.service.values.take(rows, 0) + load.arriving.values.take(rows, 0)
    over = others + np.minimum(footprint(candidates.demand), hot // 2) > hot
    return np.asarray((over[:, 0] | over[:, 1]) * np.uint8(Refusal.NODE_HOT))


def apart_on_replicas(candidates: Candidates) -> NDArray[np.uint8] | None:
    """kubelet picks which card's replica a pod gets, so only other nodes keep two pods apart."""
    table, demand = candidates.table, candidates.demand
    if not (LENDING in table.advice and demand.has_gpus):
        return None
    return table.load.shunned_replicas(demand, candidates.rows) * np.uint8(Refusal.REPLICAS_MIXED)
