"""One policy's verdicts: which nodes it blocks, prefers, drains and labels.

`Telemetry` calls `evaluate` when a policy has new readings or old ones expire. Placement reads the
result from the node table, the engine's descheduling reads `drained`, and a writer copies `labels`
to the nodes.

Until its first evaluation, a policy refuses every node. After a restart, the labels that are on the
nodes stand in for the lost readings, so that no label flickers.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.columns import UNMEASURED_SCORE, Column, PolicyColumns
from extender.model.refusal import Refusal
from extender.model.telemetry import GPU_HEALTH, Label, Strategy, TelemetryPolicy, Threshold
from extender.telemetry.drain_limit import DrainLimit
from extender.telemetry.labels import LabelValues, labels_from
from extender.telemetry.metric_scores import metric_scores_of
from extender.telemetry.readings import Mask, Reading
from extender.telemetry.thresholds import ThresholdState, combined

Violations = Mapping[str, Sequence[NDArray[np.int32]]]
"""By strategy, and then for each of its rules: the rows."""


class PolicyState:
    """The state of one telemetry policy on every node.

    Its columns follow nodes that come and go, and so always have the table's number of rows.
    """

    def __init__(self, index: Index, policy: TelemetryPolicy, evicted_from: Sequence[str]) -> None:
        """`evicted_from` names the nodes that the policy had evicted from before a restart."""
        self.policy = policy
        self.evaluated: TelemetryPolicy | None = None
        """The version of the policy that was last evaluated, if any."""
        self.due_at = self.evaluated_at = 0.0
        self.first_readings_deadline: float | None = None
        self.may_label = False
        self._table = table = index.table
        self.columns = PolicyColumns(table.new_column(Refusal.READINGS_AWAITED, np.uint8))
        self.blocked, self.unknown = (table.new_column(False, np.bool_) for _ in range(2))
        self.missing_metrics = table.new_column(False, np.bool_)
        """The nodes that it refuses because their readings are lost."""
        self.violating = table.new_column(False, np.bool_)
        """The nodes that violate the `draining` strategy."""
        self.confirmed = table.new_column(False, np.bool_)
        """The violating nodes whose readings are reliable enough to evict on."""
        self.drain_limit = DrainLimit(index)
        self.labels: dict[str, Column[np.object_]] = {}
        self.relabelled: set[int] = set()
        """Rows whose labels have changed. Whoever writes them empties this."""
        self.paused_until = self.evicted_at = 0.0
        self.pods_at_first_eviction = table.new_column(None, np.object_)
        """For each violating node, the UIDs that were there at its first eviction."""
        self.why_pods_stay = ""
        """Why pods are not evicted from the drained nodes, for the policy's status."""
        self.evicted_from = evicted_from
        self._thresholds: dict[str, dict[Threshold, ThresholdState]] = {}
        self._labels_expire_at = math.inf

    @property
    def drained(self) -> Mask:
        """The violating nodes that the drain limit lets the policy act on."""
        return self.drain_limit.taken.values & self.violating.values

    def evaluate(self, readings: Mapping[str, Reading], subjects: list[int], now: float) -> Mask:
        """Apply the policy to its readings, and return the mask of rows whose verdicts changed.

        `subjects` are the rows with bound pods that name the policy.
        """
        policy, rows = self.policy, len(self.blocked.values)
        if self.evaluated is None:
            # The labels on the nodes stand for the readings that a restart has lost.
            self._labels_expire_at = now + policy.max_age_seconds
            self.drain_limit.restore(self._having([policy.drain_label]), self.evicted_from)
        self.evaluated, self.evaluated_at = policy, now
        self.due_at = self._next_expiry(readings, now)
        self.unknown.values[:] = np.any([~each.known for each in readings.values()], axis=0)
        blocking = self._update("blocking", policy.blocking, readings, None)
        self.blocked.values[:] = combined(
            policy.blocking, (each.violated for each in blocking), rows
        )
        self._evaluate_draining(readings, subjects)
        self._set_labels(self._wanted_labels(readings) if self.may_label else {})
        self._set_metric_scores(readings)
        return self._set_verdicts()

    def broken_rules(self, row: int) -> list[Threshold]:
        """Return the violated rules that keep pods off a node, or drain it."""
        columns = {"blocking": self.blocked, "draining": self.violating}
        parts = [part for part, column in columns.items() if column.values[row]]
        thresholds = (threshold for part in parts for threshold in self._thresholds[part].values())
        return list(
            dict.fromkeys(threshold.rule for threshold in thresholds if threshold.violated[row])
        )

    def violations(self) -> Violations:
        """Return the current violations, for a snapshot.

        With hold times and hysteresis, they do not follow from the last readings.
        """
        return {
            part: [np.flatnonzero(each.violated).astype(np.int32) for each in thresholds.values()]
            for part, thresholds in self._thresholds.items()
        }

    def assume(self, violations: Violations) -> None:
        """Restore `violations`. They take effect at the next `evaluate`."""
        for part, thresholds in self._thresholds.items():
            for threshold, rows in zip(thresholds.values(), violations.get(part, ()), strict=False):
                threshold.assume(slice(None), violated=False)
                threshold.assume(rows, violated=True)

    def _next_expiry(self, readings: Mapping[str, Reading], now: float) -> float:
        oldest = (np.fmin.reduce(each.at, initial=math.inf) for each in readings.values())
        at = float(min(oldest, default=math.inf)) + self.policy.max_age_seconds
        return min(at, self._labels_expire_at) if now < self._labels_expire_at else at

    def _evaluate_draining(self, readings: Mapping[str, Reading], subjects: list[int]) -> None:
        strategy, limit, rows = self.policy.draining, self.drain_limit, len(self.blocked.values)
        thresholds = self._update("draining", strategy, readings, lambda _: limit.taken.values)
        self.violating.values[:] = combined(strategy, (each.violated for each in thresholds), rows)
        self.confirmed.values[:] = combined(strategy, (each.confirmed for each in thresholds), rows)
        self.pods_at_first_eviction.values[~self.violating.values] = None
        occupied = np.zeros(rows, np.bool_)
        occupied[subjects] = self.policy.evicts
        suspect = (
            combined(strategy, (each.suspect for each in thresholds), rows)
            & limit.evicted_from.values
        )
        wanting = self.confirmed.values & (occupied | self.may_label)
        limit.assign(
            limit.max_nodes(self.policy), suspect | self.violating.values, wanting, occupied
        )

    def _wanted_labels(self, readings: Mapping[str, Reading]) -> dict[str, LabelValues]:
        policy, rows = self.policy, len(self.blocked.values)
        strategy = policy.labeling
        thresholds = self._update("labeling", strategy, readings, lambda r: self._having(r.labels))
        labels = labels_from(strategy, thresholds, readings, rows)
        if policy.draining.rules:
            labels[policy.drain_label[0]] = np.full(rows, None, np.object_)
            labels[policy.drain_label[0]][self.drained] = policy.drain_label[1]
        return labels

    def _update(
        self,
        part: str,
        strategy: Strategy,
        readings: Mapping[str, Reading],
        traces: Callable[[Threshold], Mask] | None,
    ) -> list[ThresholdState]:
        """Update the states of one strategy's rules, and return them in the rules' order.

        `traces` gives the rows whose labels show a rule as violated. A new rule inherits those.
        """
        old, new = self._thresholds.get(part, {}), dict[Threshold, ThresholdState]()
        edited = {(r.metric, r.operator): old[r] for r in old if r not in strategy.rules}
        labels_count = self.evaluated_at < self._labels_expire_at
        for rule in dict.fromkeys(strategy.rules):
            threshold = old.get(rule)
            if threshold is None:
                threshold = ThresholdState(self._table, rule, strict=traces is not None)
                marked = traces(rule) if traces else np.zeros_like(self.blocked.values)
                threshold.inherit(marked, edited.get((rule.metric, rule.operator)))
            threshold.update(readings[rule.metric], keep_inherited=labels_count)
            new[rule] = threshold
        self._thresholds[part] = new
        return [new[rule] for rule in strategy.rules]

    def _having(self, labels: Iterable[Label]) -> Mask:
        """Mark the nodes that have all these labels, if the policy may label at all."""
        wanted, found = dict(labels).items(), np.zeros(len(self.blocked.values), np.bool_)
        for row, node in enumerate(self._table.nodes if wanted and self.may_label else ()):
            found[row] = node is not None and wanted <= node.labels.items()
        return found

    def _set_labels(self, labels: Mapping[str, LabelValues]) -> None:
        old, self.labels = self.labels, {}
        for key in old.keys() | labels.keys():
            column = old.get(key) or self._table.new_column(None, np.object_)
            self.relabelled.update(np.flatnonzero(column.values != labels.get(key)).tolist())
            if key in labels:
                column.values, self.labels[key] = labels[key], column

    def _set_metric_scores(self, readings: Mapping[str, Reading]) -> None:
        columns, preference = self.columns, self.policy.preference
        if preference or columns.metric_scores:
            self._table.metric_scores_version += 1
        columns.metric_scores = None
        if preference:
            scores = columns.metric_scores = self._table.new_column(UNMEASURED_SCORE, np.int64)
            reading = readings[preference.metric]
            scores.values, columns.pod_cost = metric_scores_of(preference, reading)

    def _set_verdicts(self) -> Mask:
        """Write the verdicts, and mark those that changed.

        A policy that evicts from a node also refuses it, or the replacements would come back.
        """
        policy, column = self.policy, self.columns.verdicts
        column.blank = Refusal.NO_READING if policy.unknown_blocks and policy.metrics else 0
        refusal = Refusal.GPU_SICK if policy.key == GPU_HEALTH else Refusal.POLICY_VIOLATED
        verdicts = self.unknown.values * np.uint8(column.blank)
        verdicts[self.blocked.values | (self.violating.values & policy.evicts)] = refusal
        changed: Mask = verdicts != column.values
        column.values = verdicts
        return changed
