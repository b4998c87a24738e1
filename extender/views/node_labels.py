"""The labels that telemetry policies give nodes, as `Scheduler.node_labels`."""

from typing import NamedTuple

import numpy as np

from extender.model.telemetry import TelemetryPolicy
from extender.state.state import SchedulerState


class WantedLabels(NamedTuple):
    """The labels that one node should have, and the policies that may label, by name."""

    labels: dict[str, str]
    evaluated: dict[str, TelemetryPolicy]
    not_evaluated: set[str]


class NodeLabelsView:
    """The wanted labels, and a feed of the nodes to check. The feed has a single reader."""

    def __init__(self, state: SchedulerState) -> None:
        self._index, self._telemetry = state.index, state.telemetry
        self._node_version = 0
        self._policies: dict[str, TelemetryPolicy | None] | None = None

    def take_changed(self) -> set[str]:
        """Return the nodes that have changed since the last call, or whose labels should.

        After a change to a policy that may label, that is every node.
        """
        table, owners = self._index.table, self._telemetry.label_owners
        policies = {name: each.evaluated for name, each in owners.items()}
        since = self._node_version if policies == self._policies else 0
        rows = set(np.flatnonzero(table.changed_in > since).tolist())
        for policy_state in owners.values():
            rows |= policy_state.relabelled
            policy_state.relabelled.clear()
        self._node_version, self._policies = table.node_version, policies
        return {node.name for row in rows if (node := table.nodes[row])}

    def wanted_on(self, node: str) -> WantedLabels:
        owners, row = self._telemetry.label_owners, self._index.node_infos[node].row
        labels = {
            key: column.values[row]
            for policy_state in owners.values()
            for key, column in policy_state.labels.items()
            if column.values[row] is not None
        }
        evaluated = {name: each.evaluated for name, each in owners.items() if each.evaluated}
        return WantedLabels(labels, evaluated, owners.keys() - evaluated.keys())
