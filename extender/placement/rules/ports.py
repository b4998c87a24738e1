import numpy as np
from numpy.typing import NDArray

from extender.model.conflicts import ports_conflict
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext


def host_ports_free(context: RuleContext) -> NDArray[np.uint8] | None:
    """Refuse a node where a bound or held pod has one of the pod's host ports."""
    wanted, taken = context.shape.ports, context.table.ports
    if not wanted:
        return None
    clashes = [ports_conflict(wanted, taken.get(row, ())) for row in context.rows.tolist()]
    return np.array(clashes, np.uint8) * np.uint8(Refusal.PORT_TAKEN)
