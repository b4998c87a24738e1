"""Every telemetry policy, the metrics that they need, and when each is judged."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from extender.index.cluster import Index
from extender.model.telemetry import GPU_HEALTH, Ingredient, TelemetryPolicy
from extender.signals.monitor import Monitor, Violations
from extender.signals.readings import Poll, Reading, Readings
from extender.signals.residents import Residents

_EFFORT_PER_SECOND, _EFFORT_SAVED, _EFFORT_PER_TURN = 4_000_000, 2_000_000, 300_000
"""In rules times rows: about a tenth of a core, and 10 ms at a time."""
_ROWS_PER_RULE = 1000
"""What a rule costs however few nodes there are."""


class Shift(NamedTuple):
    """What a round of judging changed for one policy."""

    monitor: Monitor
    closed: list[int]
    """The rows that it now refuses, or refuses for another reason."""
    opened: bool


class Telemetry:
    def __init__(
        self, index: Index, golden: Mapping[str, Sequence[Ingredient]], patience_seconds: float
    ) -> None:
        """A policy waits at most `patience_seconds` for a first answer about each metric."""
        self.readings = Readings(index, golden)
        self.residents = Residents(index)
        self.monitors: dict[str, Monitor] = {}
        self.version = 0
        """Changes with the policies."""
        self.has_due = False
        self._index, self._table = index, index.table
        self._patience_seconds = patience_seconds
        self._readers: dict[str, list[Monitor]] = {}
        self._owners: dict[str, Monitor] = {}
        self._arranged = 0
        self._effort_left, self._earned_at = 0.0, 0.0

    def put_policy(self, policy: TelemetryPolicy, emptied: Sequence[str] = ()) -> None:
        monitor = self.monitors.get(policy.key)
        if monitor and monitor.judged is None:
            # Until this replica judges it, another one may be evicting for it.
            monitor.emptied = emptied
        if monitor and monitor.policy == policy:
            return
        if monitor is None:
            monitor = self.monitors[policy.key] = Monitor(self._index, policy, emptied)
            self._table.advice[policy.key] = monitor.advice
            self._table.touch(self._index.directory.all_rows)
        monitor.policy, monitor.due_at, monitor.patience_ends = policy, 0, None
        self.version, self.has_due = self.version + 1, True

    def remove_policy(self, key: str) -> None:
        if self.monitors.pop(key, None):
            self._table.touch(np.flatnonzero(self._table.advice.pop(key).verdicts.values))
            self._table.leanings_version += 1
            self.version, self.has_due = self.version + 1, True

    @property
    def wanted(self) -> list[str]:
        """The metrics to poll: those of GPU health, then one of each namespace's in turn."""
        by_namespace: dict[str, dict[str, None]] = {}
        for monitor in sorted(self.monitors.values(), key=_seniority):
            polled = dict.fromkeys(self.readings.polled_for(monitor.policy.metrics))
            by_namespace.setdefault(monitor.policy.namespace, {}).update(polled)
        turns = [by_namespace.pop("", {}), *zip_longest(*by_namespace.values())]
        return list(dict.fromkeys(metric for turn in turns for metric in turn if metric))

    @property
    def labellers(self) -> Mapping[str, Monitor]:
        """By name. Labels have no namespace, so of namesakes only the oldest writes them."""
        self._arrange()
        return self._owners

    def put_poll(self, metric: str, poll: Poll, asked_at: float) -> None:
        self._arrange()
        if readers := self._readers.get(metric):
            self.readings.put(metric, poll, asked_at)
            self.has_due = True
            for monitor in readers:
                monitor.due_at = 0

    def readings_for(self, policy: TelemetryPolicy, now: float) -> dict[str, Reading]:
        oldest = now - policy.max_age_seconds
        return {metric: self.readings.of(metric, oldest) for metric in policy.metrics}

    def judge_due(self, now: float) -> Iterator[Shift]:
        """Judge the policies that have news or a reading that has expired, at a bounded cost."""
        self._arrange()
        earned, self._earned_at = (now - self._earned_at) * _EFFORT_PER_SECOND, now
        self._effort_left = min(self._effort_left + earned, _EFFORT_SAVED)
        floor = max(self._effort_left - _EFFORT_PER_TURN, 0)
        due = [each for each in self.monitors.values() if each.due_at <= now]
        due.sort(key=lambda each: (each.policy.key == GPU_HEALTH, -each.judged_at))
        while due and self._effort_left > floor:
            monitor = due.pop()
            monitor.patience_ends = monitor.patience_ends or now + self._patience_seconds
            polled = self.readings.polled_for(monitor.policy.metrics)
            if now < monitor.patience_ends and not all(name in self.readings for name in polled):
                monitor.due_at = monitor.patience_ends
            else:
                yield self._judge(monitor, now)
        self.has_due = bool(due) and self._effort_left > 0

    def restore(self, key: str, violations: Violations, now: float) -> None:
        """Take up a policy where another engine left it, once its readings have been put."""
        self._arrange()
        self._judge(monitor := self.monitors[key], now)
        monitor.assume(violations)
        self._judge(monitor, now)

    def _judge(self, monitor: Monitor, now: float) -> Shift:
        policy = monitor.policy
        self._effort_left -= (len(policy.rules) + 2) * (len(self._table.nodes) + _ROWS_PER_RULE)
        subjects = list(self.residents.subjects.get(policy.key, ()))
        rows = np.flatnonzero(monitor.judge(self.readings_for(policy, now), subjects, now))
        oldest, blocks = now - policy.max_age_seconds, policy.unknown_blocks
        monitor.blind.values[:] = self.readings.lost(policy.metrics, oldest) if blocks else False
        self._table.touch(rows)
        closed = [row for row in rows.tolist() if row in self._table.ledgers]
        verdicts = monitor.advice.verdicts.values
        return Shift(monitor, [row for row in closed if verdicts[row]], not verdicts[rows].all())

    def _arrange(self) -> None:
        if self._arranged == self.version:
            return
        self._arranged, self._readers, self._owners = self.version, {}, {}
        for monitor in sorted(self.monitors.values(), key=_seniority):
            policy = monitor.policy
            for metric in self.readings.polled_for(policy.metrics):
                self._readers.setdefault(metric, []).append(monitor)
            if policy.trusted and policy.has_labels:
                self._owners.setdefault(policy.name, monitor)
            if (may_label := self._owners.get(policy.name) is monitor) != monitor.may_label:
                monitor.may_label, monitor.due_at = may_label, 0
        self.readings.keep_only(self._readers)


def _seniority(monitor: Monitor) -> tuple[bool, str, str]:
    return monitor.policy.key != GPU_HEALTH, monitor.policy.created, monitor.policy.key
