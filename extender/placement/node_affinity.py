"""Selectors, affinity, taints and cordons, evaluated once per set of constraints and node."""

import numpy as np

from extender.index.node_table import NodeTable, grown
from extender.model.caches import bounded_cache
from extender.model.constraints import NodeConstraints, Toleration
from extender.model.inter_pod import SpreadConstraint
from extender.model.node import Node, Taint
from extender.model.refusal import Refusal

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_SOFT = "PreferNoSchedule"
_TOLERATE_ALL = (Toleration(operator="Exists"),)
_MAX_WEIGHT = (1 << 31) - 1


def mismatch(constraints: NodeConstraints, node: Node) -> Refusal | None:
    """Return why a pod's constraints rule a node out, or None if they do not."""
    if node.cordoned and not constraints.tolerates(CORDON):
        return Refusal.CORDONED
    if not constraints.selects(node):
        return Refusal.NOT_SELECTED
    if node.taints and hard_taints(constraints, node):
        return Refusal.TAINTED
    return None


def hard_taints(constraints: NodeConstraints, node: Node) -> tuple[Taint, ...]:
    """Return the node's taints that keep the pod off it."""
    return tuple(t for t in node.taints if t.effect != _SOFT and not constraints.tolerates(t))


def included_by(spread: SpreadConstraint, constraints: NodeConstraints) -> NodeConstraints:
    """Return constraints that pass the nodes which a spread constraint's policies count."""
    tolerations = constraints.tolerations if spread.honors_taints else _TOLERATE_ALL
    if not spread.honors_affinity:
        return NodeConstraints(tolerations=tolerations)
    return NodeConstraints(constraints.selector, constraints.required, tolerations=tolerations)


class NodeMatches:
    """The verdict and the preferences of one set of constraints on every node, by row."""

    def __init__(self, constraints: NodeConstraints) -> None:
        self.verdicts = np.zeros(0, np.uint8)
        self.preference = np.zeros(0, np.int32)
        self.soft_taints = np.zeros(0, np.int32)
        self._constraints = constraints
        self._node_version = 0

    def refresh(self, table: NodeTable) -> None:
        """Evaluate the nodes that changed since the last call."""
        if self._node_version == table.node_version:
            return
        if more := len(table.changed_in) - len(self.verdicts):
            self.verdicts = grown(self.verdicts, more)
            self.preference = grown(self.preference, more)
            self.soft_taints = grown(self.soft_taints, more)
        constraints = self._constraints
        rows = np.flatnonzero(table.changed_in > self._node_version)
        nodes = map(table.nodes.__getitem__, rows.tolist())
        verdicts = (mismatch(constraints, node) or 0 if node else 0 for node in nodes)
        self.verdicts[rows] = np.fromiter(verdicts, np.uint8, len(rows))
        for row in rows[self.verdicts[rows] == 0].tolist():
            if node := table.nodes[row]:
                self.preference[row] = min(max(constraints.preference_for(node), 0), _MAX_WEIGHT)
                self.soft_taints[row] = sum(
                    taint.effect == _SOFT and not constraints.tolerates(taint)
                    for taint in node.taints
                )
        self._node_version = table.node_version


class MatchCache:
    """The `NodeMatches` of the constraints that were last used, each refreshed when it is read."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._matches = bounded_cache(256)(NodeMatches)

    def of(self, constraints: NodeConstraints) -> NodeMatches:
        matches = self._matches(constraints)
        matches.refresh(self._table)
        return matches
