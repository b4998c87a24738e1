"""Every telemetry policy, the metrics that they need, and when each is evaluated.

The engine passes on policies and polls, and calls `evaluate_due` in its background pass. The poller
asks `wanted` for the metrics to fetch.

Users write policies, so the work is budgeted: however many there are, evaluation takes a bounded
part of the time, and GPU health goes first.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from extender.index.cluster import Index
from extender.model.telemetry import GPU_HEALTH, GoldenSignalPart, TelemetryPolicy
from extender.telemetry.policy_state import PolicyState, Violations
from extender.telemetry.readings import Poll, Reading, Readings
from extender.telemetry.recent_pods import RecentPods

_EFFORT_PER_SECOND, _EFFORT_SAVED, _EFFORT_PER_TURN = 4_000_000, 2_000_000, 300_000
"""In rules times rows: about a tenth of a core, and 10 ms at a time."""
_ROWS_PER_RULE = 1000
"""What a rule costs however few nodes there are."""


class VerdictChange(NamedTuple):
    """What an evaluation changed for one policy."""

    policy_state: PolicyState
    closed: list[int]
    """The rows that it now refuses, or refuses for another reason."""
    opened: bool
    """Whether it now allows a row that it refused."""


class Telemetry:
    """All telemetry policies, with the readings that they share."""

    def __init__(
        self,
        index: Index,
        golden: Mapping[str, Sequence[GoldenSignalPart]],
        first_readings_seconds: float,
    ) -> None:
        """A policy waits at most `first_readings_seconds` for a first poll of each metric."""
        self.readings = Readings(index, golden)
        self.recent_pods = RecentPods(index)
        self.policy_states: dict[str, PolicyState] = {}
        self.version = 0
        """Rises when a policy is added, changed or removed."""
        self.has_due = False
        """Whether `evaluate_due` has work that it can do now."""
        self._index, self._table = index, index.table
        self._first_readings_seconds = first_readings_seconds
        self._readers: dict[str, list[PolicyState]] = {}
        self._owners: dict[str, PolicyState] = {}
        self._arranged = 0
        self._judged_by_gpu: list[int] = []
        """The rows whose health depends on which GPUs they offer, as of `_node_version`."""
        self._node_version = 0
        self._effort_left, self._earned_at = 0.0, 0.0

    def put_policy(self, policy: TelemetryPolicy, evicted_from: Sequence[str] = ()) -> None:
        """Add or update a policy. `evicted_from` is what its stored status says."""
        policy_state = self.policy_states.get(policy.key)
        if policy_state and policy_state.evaluated is None:
            # Until this replica evaluates it, another one may be evicting for it.
            policy_state.evicted_from = evicted_from
        if policy_state and policy_state.policy == policy:
            return
        if policy_state is None:
            policy_state = self.policy_states[policy.key] = PolicyState(
                self._index, policy, evicted_from
            )
            self._table.policy_columns[policy.key] = policy_state.columns
            self._table.touch(self._index.node_names.all_rows)
        policy_state.policy, policy_state.due_at = policy, 0
        policy_state.first_readings_deadline = None
        self.version, self.has_due = self.version + 1, True

    def remove_policy(self, key: str) -> None:
        if self.policy_states.pop(key, None):
            self._table.touch(np.flatnonzero(self._table.policy_columns.pop(key).verdicts.values))
            self._table.metric_scores_version += 1
            self.version, self.has_due = self.version + 1, True

    @property
    def wanted(self) -> list[str]:
        """The metrics to poll: those of GPU health, then one of each namespace's in turn."""
        by_namespace: dict[str, dict[str, None]] = {}
        for policy_state in sorted(self.policy_states.values(), key=_precedence):
            polled = dict.fromkeys(self.readings.polled_for(policy_state.policy.metrics))
            by_namespace.setdefault(policy_state.policy.namespace, {}).update(polled)
        turns = [by_namespace.pop("", {}), *zip_longest(*by_namespace.values())]
        return list(dict.fromkeys(metric for turn in turns for metric in turn if metric))

    @property
    def label_owners(self) -> Mapping[str, PolicyState]:
        """The policy that writes the labels of each name: of several namesakes, the oldest."""
        self._arrange()
        return self._owners

    def put_poll(self, metric: str, poll: Poll, asked_at: float) -> None:
        self._arrange()
        if readers := self._readers.get(metric):
            self.readings.put(metric, poll, asked_at)
            self.has_due = True
            for policy_state in readers:
                policy_state.due_at = 0

    def readings_for(self, policy: TelemetryPolicy, now: float) -> dict[str, Reading]:
        oldest = now - policy.max_age_seconds
        read = self.readings.of_offered_gpus if policy.key == GPU_HEALTH else self.readings.of
        return {metric: read(metric, oldest) for metric in policy.metrics}

    def evaluate_due(self, now: float) -> Iterator[VerdictChange]:
        """Evaluate the policies that have changed, new or expired readings, within the budget."""
        self._arrange()
        self._follow_offered_gpus()
        earned, self._earned_at = (now - self._earned_at) * _EFFORT_PER_SECOND, now
        self._effort_left = min(self._effort_left + earned, _EFFORT_SAVED)
        floor = max(self._effort_left - _EFFORT_PER_TURN, 0)
        due = [each for each in self.policy_states.values() if each.due_at <= now]
        due.sort(key=lambda each: (each.policy.key == GPU_HEALTH, -each.evaluated_at))
        while due and self._effort_left > floor:
            policy_state = due.pop()
            deadline = policy_state.first_readings_deadline or now + self._first_readings_seconds
            policy_state.first_readings_deadline = deadline
            polled = self.readings.polled_for(policy_state.policy.metrics)
            if now < deadline and not all(name in self.readings for name in polled):
                policy_state.due_at = deadline
            else:
                yield self._evaluate(policy_state, now)
        self.has_due = bool(due) and self._effort_left > 0

    def restore(self, key: str, violations: Violations, now: float) -> None:
        """Restore a policy's violations from a snapshot, once its readings have been put."""
        self._arrange()
        self._evaluate(policy_state := self.policy_states[key], now)
        policy_state.assume(violations)
        self._evaluate(policy_state, now)

    def _evaluate(self, policy_state: PolicyState, now: float) -> VerdictChange:
        policy = policy_state.policy
        self._effort_left -= (len(policy.rules) + 2) * (len(self._table.nodes) + _ROWS_PER_RULE)
        subjects = list(self.recent_pods.pods_by_policy.get(policy.key, ()))
        readings = self.readings_for(policy, now)
        if policy.key == GPU_HEALTH:
            self._judged_by_gpu = [row for each in readings.values() for row in each.by_gpu]
        rows = np.flatnonzero(policy_state.evaluate(readings, subjects, now))
        oldest, blocks = now - policy.max_age_seconds, policy.unknown_blocks
        policy_state.missing_metrics.values[:] = (
            self.readings.lost(policy.metrics, oldest) if blocks else False
        )
        self._table.touch(rows)
        closed = [row for row in rows.tolist() if row in self._table.node_infos]
        verdicts = policy_state.columns.verdicts.values
        return VerdictChange(
            policy_state, [row for row in closed if verdicts[row]], not verdicts[rows].all()
        )

    def _follow_offered_gpus(self) -> None:
        """Make GPU health due if a node with a sick GPU has changed: it may offer it again."""
        seen, self._node_version = self._node_version, self._table.node_version
        health, rows = self.policy_states.get(GPU_HEALTH), self._judged_by_gpu
        if health and seen != self._node_version and (self._table.changed_in[rows] > seen).any():
            health.due_at = 0

    def _arrange(self) -> None:
        """Work out who reads each metric and who owns each label, if the policies have changed."""
        if self._arranged == self.version:
            return
        self._arranged, self._readers, self._owners = self.version, {}, {}
        for policy_state in sorted(self.policy_states.values(), key=_precedence):
            policy = policy_state.policy
            for metric in self.readings.polled_for(policy.metrics):
                self._readers.setdefault(metric, []).append(policy_state)
            if policy.trusted and policy.has_labels:
                self._owners.setdefault(policy.name, policy_state)
            may_label = self._owners.get(policy.name) is policy_state
            if may_label != policy_state.may_label:
                policy_state.may_label, policy_state.due_at = may_label, 0
        self.readings.keep_only(self._readers)


def _precedence(policy_state: PolicyState) -> tuple[bool, str, str]:
    policy = policy_state.policy
    return policy.key != GPU_HEALTH, policy.created, policy.key
