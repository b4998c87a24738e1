import numpy as np
from numpy.typing import NDArray

from extender.index.node_load import expected_use
from extender.model.colocation import LENDING_KEY
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext


def within_what_is_lent(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse a batch pod more than the node lends now, which its status may not show yet."""
    table, shape, rows = context.table, context.shape, context.rows
    if not shape.qos.batch:
        return None
    closed = table.policy_columns[LENDING_KEY].verdicts.values.take(rows)
    full = (table.load.batch_copies(shape, rows) == 0) * np.uint8(Refusal.NOT_ENOUGH_LENT)
    return np.where(closed, closed, full)


def load_within_threshold(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse a latency-critical pod a node that services, with it, would make hot.

    Batch pods do not count: they give way. The pod itself counts for at most half of what is
    allowed, or a large one could go nowhere.
    """
    load, rows = context.table.load, context.rows
    if not context.shape.qos.critical:
        return None
    hot = load.hot.values.take(rows, 0)
    others = load.service.values.take(rows, 0) + load.arriving.values.take(rows, 0)
    over = others + np.minimum(expected_use(context.shape), hot // 2) > hot
    return np.asarray((over[:, 0] | over[:, 1]) * np.uint8(Refusal.NODE_HOT))


def classes_apart_on_replicas(context: RuleContext) -> NDArray[np.uint8] | None:
    """kubelet picks which card's replica a pod gets, so only other nodes keep two pods apart."""
    table, shape = context.table, context.shape
    if not (LENDING_KEY in table.policy_columns and shape.has_gpus):
        return None
    return table.load.replica_conflicts(shape, context.rows) * np.uint8(Refusal.REPLICAS_MIXED)
