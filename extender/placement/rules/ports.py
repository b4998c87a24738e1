"""Host ports: no two pods of a node may have the same one."""

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.node_info import NodeInfo
from extender.model.pod import Pod, PodShape
from extender.model.ports import ports_conflict
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext
from extender.placement.rule import PodTest, Rule, Verdicts


def _check(context: RuleContext) -> Verdicts | None:
    """Refuse a node where a bound or held pod has one of the pod's host ports."""
    wanted, taken = context.shape.ports, context.table.ports
    if not wanted:
        return None
    clashes = [ports_conflict(wanted, taken.get(row, ())) for row in context.rows.tolist()]
    return np.array(clashes, np.uint8) * np.uint8(Refusal.PORT_TAKEN)


def _max_copies(context: RuleContext) -> NDArray[np.int64] | None:
    return np.ones(len(context.rows), np.int64) if context.shape.ports else None


def _still_holds(node_info: NodeInfo, hold: Allocation) -> bool:
    if not (wanted := hold.pod.shape.ports):
        return True
    taken = [port for each in node_info.ahead_of(hold) for port in each.pod.shape.ports]
    return not ports_conflict(wanted, taken)


def _freed_by(_node_info: NodeInfo, shape: PodShape) -> PodTest | None:
    return _has_ports if shape.ports else None


def _has_ports(pod: Pod) -> bool:
    return bool(pod.shape.ports)


HOST_PORTS_FREE = Rule(_check, max_copies=_max_copies, still_holds=_still_holds, freed_by=_freed_by)
