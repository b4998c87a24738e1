"""NUMA zones: what kubelet's Topology Manager insists on, and what the pod requires."""

import numpy as np

from extender.index.allocations import Allocation
from extender.index.node_info import NodeInfo
from extender.index.node_table import ZONED
from extender.model.pod import Pod, PodShape, Strictness
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext
from extender.placement.rule import PodTest, Rule, Verdicts


def _check_admitted(context: RuleContext) -> Verdicts | None:
    """Refuse a node whose Topology Manager would fail the pod, which is then not tried again."""
    if not context.admissions:
        return None
    verdicts = np.zeros(len(context.rows), np.uint8)
    rejected = [at for at, each in context.admissions.items() if not each.admitted]
    verdicts[rejected] = Refusal.NUMA_REJECTED
    return verdicts


def _still_admitted(node_info: NodeInfo, hold: Allocation) -> bool:
    return hold.pod.uid not in node_info.assignment.rejected


def _admission_freed_by(node_info: NodeInfo, _shape: PodShape) -> PodTest | None:
    node = node_info.node
    return _may_be_pinned if node and node.zones and node.zones.is_strict else None


def _check_aligned(context: RuleContext) -> Verdicts | None:
    """Refuse a node on which the pod would not be in one NUMA zone."""
    if context.shape.numa is not Strictness.REQUIRED:
        return None
    verdicts: Verdicts = ~context.aligned() * np.uint8(Refusal.NOT_ALIGNED)
    verdicts[~context.has_flag(ZONED)] = Refusal.NUMA_UNKNOWN
    return verdicts


def _still_aligned(node_info: NodeInfo, hold: Allocation) -> bool:
    return hold.pod.shape.numa is not Strictness.REQUIRED or not node_info.lacks_zone(hold)


def _alignment_freed_by(node_info: NodeInfo, shape: PodShape) -> PodTest | None:
    node = node_info.node
    return _may_be_pinned if node and node.zones and shape.numa is Strictness.REQUIRED else None


def _may_be_pinned(pod: Pod) -> bool:
    return bool(pod.shape.containers)


ADMITTED_BY_KUBELET = Rule(
    _check_admitted, still_holds=_still_admitted, freed_by=_admission_freed_by
)
ALIGNED_WHEN_REQUIRED = Rule(
    _check_aligned, still_holds=_still_aligned, freed_by=_alignment_freed_by
)
