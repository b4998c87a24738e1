"""What the pod's policy prefers, allowing for the pods that the metric cannot show yet."""

import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import NodeTable
from extender.placement.context import RuleContext


def telemetry(context: RuleContext) -> NDArray[np.int64] | None:
    """Minus how far the node's reading is from the best, and minus a cost for each new pod."""
    policy = context.shape.policy
    return metric_scores(context.table, policy, context.rows) if policy else None


def metric_scores(table: NodeTable, policy: str, rows: NDArray[np.int32]) -> NDArray[np.int64]:
    columns = table.policy_columns.get(policy)
    if columns is None or columns.metric_scores is None:
        return np.zeros(len(rows), np.int64)
    recent_pods = table.recent_pods.values.take(rows)
    return columns.metric_scores.values.take(rows) - columns.pod_cost * recent_pods
