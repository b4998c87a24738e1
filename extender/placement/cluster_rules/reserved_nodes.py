"""The nodes that a Reservation object closes to a pod. kube-scheduler has no such plugin."""

import numpy as np

from extender.model.refusal import Refusal
from extender.placement.cluster_rule import ClusterContext, ClusterRule
from extender.placement.node_set import in_node_set
from extender.placement.rule import Verdicts


def _not_reserved(context: ClusterContext) -> Verdicts | None:
    if not context.key.reserved:
        return None
    return in_node_set(context.key.reserved, context.rows) * np.uint8(Refusal.RESERVED)


NOT_RESERVED = ClusterRule(check=_not_reserved)
