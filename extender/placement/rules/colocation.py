"""Co-location: batch pods on what a node lends, and services kept clear of them and of load.

Load changes with every reading, so these rules have no `still_holds`: a hold outlasts them.
"""

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.node_info import NodeInfo
from extender.index.node_load import expected_use
from extender.index.node_table import NodeTable
from extender.model.colocation import LENDING_KEY
from extender.model.pod import Pod, PodShape
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext
from extender.placement.rule import PodTest, Rule, Verdicts
from extender.placement.rules.gpus import has_gpus


def _check_lent(context: RuleContext) -> Verdicts | None:
    """Refuse a batch pod more than the node lends now, which its status may not show yet."""
    table, shape, rows = context.table, context.shape, context.rows
    if not shape.qos.batch:
        return None
    closed = table.policy_columns[LENDING_KEY].verdicts.values.take(rows)
    full = (table.load.batch_copies(shape, rows) == 0) * np.uint8(Refusal.NOT_ENOUGH_LENT)
    return np.where(closed, closed, full)


def _max_batch_copies(context: RuleContext) -> NDArray[np.int64] | None:
    shape = context.shape
    return context.table.load.batch_copies(shape, context.rows) if shape.qos.batch else None


def _lent_freed_by(_node_info: NodeInfo, shape: PodShape) -> PodTest | None:
    return _is_batch if shape.qos.batch else None


def _is_batch(pod: Pod) -> bool:
    return pod.shape.qos.batch


def _lends_enough(table: NodeTable, node_info: NodeInfo, hold: Allocation) -> bool:
    if not (LENDING_KEY in table.policy_columns and hold.pod.shape.qos.batch):
        return True
    return not (table.load.room(hold.pod.shape, node_info.row) < 0).any()


def _check_load(context: RuleContext) -> Verdicts | None:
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


def _check_replicas(context: RuleContext) -> Verdicts | None:
    """Refuse a node whose GPU replicas are used by a class that the pod must keep away from.

    kubelet picks which GPU's replica a pod gets, so only separate nodes keep two pods apart.
    """
    table, shape = context.table, context.shape
    if not (LENDING_KEY in table.policy_columns and shape.has_gpus):
        return None
    return table.load.replica_conflicts(shape, context.rows) * np.uint8(Refusal.REPLICAS_MIXED)


def _replicas_freed_by(node_info: NodeInfo, shape: PodShape) -> PodTest | None:
    node = node_info.node
    return has_gpus if node and node.has_replicas and shape.has_gpus else None


def _replicas_stay_apart(table: NodeTable, node_info: NodeInfo, hold: Allocation) -> bool:
    if LENDING_KEY not in table.policy_columns:
        return True
    return not table.load.replica_conflicts(hold.pod.shape, node_info.row)


WITHIN_WHAT_IS_LENT = Rule(
    _check_lent,
    max_copies=_max_batch_copies,
    freed_by=_lent_freed_by,
    allows_reprieve=_lends_enough,
)
LOAD_WITHIN_THRESHOLD = Rule(_check_load)
CLASSES_APART_ON_REPLICAS = Rule(
    _check_replicas, freed_by=_replicas_freed_by, allows_reprieve=_replicas_stay_apart
)
