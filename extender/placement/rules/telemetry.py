import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import NodeTable
from extender.model.colocation import LENDING_KEY
from extender.model.pod import PodShape
from extender.model.telemetry import GPU_HEALTH
from extender.placement.context import RuleContext


def allowed_by_telemetry(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse a node that GPU health, or the pod's own policy, blocks."""
    return telemetry_verdicts(context.table, context.shape, context.rows)


def telemetry_verdicts(
    table: NodeTable, shape: PodShape, rows: NDArray[np.int32]
) -> NDArray[np.uint8] | None:
    found = None
    for key in policies_of(shape) if table.policy_columns else ():
        if policy_columns := table.policy_columns.get(key):
            verdicts = policy_columns.verdicts.values.take(rows)
            found = verdicts if found is None else np.where(found, found, verdicts)
    return found


def policies_of(shape: PodShape) -> list[str]:
    """Return the keys of those that would apply, whether or not they exist."""
    own = [shape.policy] * bool(shape.policy)
    return [GPU_HEALTH] * shape.has_gpus + own + [LENDING_KEY] * shape.qos.batch
