"""DRA devices: those that a pod's claims select, and those that serve `nvidia.com/gpu`."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.devices.allocator import count_allocations
from extender.index.devices.claims import ClaimAssignment, DraNode
from extender.index.node_info import NodeInfo
from extender.index.node_table import DRA_GPUS, HAS_DRA, PODS_COLUMN
from extender.model.pod import Pod, PodShape
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext
from extender.placement.rule import PodTest, Rule, Verdicts

_EMPTY = ClaimAssignment()


def _concerns(context: RuleContext) -> bool:
    shape = context.shape
    return bool(shape.claims or (shape.gpus_per_container and context.table.any_flags & DRA_GPUS))


def _dra_nodes(context: RuleContext) -> Iterator[tuple[int, DraNode, ClaimAssignment]]:
    """Yield each node on which the pod needs DRA devices, with its position and who has which."""
    positions = np.flatnonzero(context.has_flag(HAS_DRA if context.shape.claims else DRA_GPUS))
    for at, row in zip(positions.tolist(), context.rows[positions].tolist(), strict=True):
        if dra := (node_info := context.table.node_infos[row]).dra:
            yield at, dra, node_info.assignment.claims


def _copies(node: DraNode, assignment: ClaimAssignment, shape: PodShape, at_most: int) -> int:
    """Count the pods of the shape whose claims could be allocated beside those of the node's."""
    claims = node.claims_of(shape)
    copies = count_allocations(node.layout_for(shape), assignment.use, claims, at_most)
    if assignment.movable and node.is_movable(shape):
        while copies < at_most and node.rearranged(assignment, claims * (copies + 1)):
            copies += 1
    return copies


def _check_selected(context: RuleContext) -> Verdicts | None:
    """Refuse a node whose devices could not serve the pod even if all were free."""
    if not _concerns(context):
        return None
    shape = context.shape
    verdicts = np.full(len(context.rows), Refusal.NO_DEVICES if shape.claims else 0, np.uint8)
    for at, node, _ in _dra_nodes(context):
        could_serve = node.serves_shared_claims(shape) and _copies(node, _EMPTY, shape, 1)
        verdicts[at] = 0 if could_serve else Refusal.NO_DEVICES
    return verdicts


def _still_selected(node_info: NodeInfo, hold: Allocation) -> bool:
    shape = hold.pod.shape
    return node_info.dra.serves_shared_claims(shape) if node_info.dra else not shape.claims


def _check_free(context: RuleContext) -> Verdicts | None:
    if not _concerns(context):
        return None
    verdicts = np.zeros(len(context.rows), np.uint8)
    for at, node, assignment in _dra_nodes(context):
        if not _copies(node, assignment, context.shape, 1):
            verdicts[at] = Refusal.DEVICES_BUSY
    return verdicts


def _max_copies(context: RuleContext) -> NDArray[np.int64] | None:
    if not _concerns(context):
        return None
    shape, copies = context.shape, context.free(PODS_COLUMN).copy()
    for at, node, assignment in _dra_nodes(context):
        copies[at] = _copies(node, assignment, shape, copies.item(at))
    return copies


def _still_free(node_info: NodeInfo, hold: Allocation) -> bool:
    return hold.pod.uid not in node_info.assignment.claims.unallocatable


def _freed_by(node_info: NodeInfo, shape: PodShape) -> PodTest | None:
    return _may_have_devices if node_info.dra and node_info.dra.claims_of(shape) else None


def _may_have_devices(pod: Pod) -> bool:
    return bool(pod.shape.claims or pod.shape.gpus_per_container)


DEVICES_SELECTED = Rule(_check_selected, unresolvable=True, still_holds=_still_selected)
DEVICES_FREE = Rule(
    _check_free, max_copies=_max_copies, still_holds=_still_free, freed_by=_freed_by
)
