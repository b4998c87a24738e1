"""Decides which nodes are under pressure, and so must lend nothing and lose batch pods.

A node is under pressure once its use is above `evict`. Where the agent throttles, CPU use rests at
`evict` by design. There it takes batch pods that stay starved, or use that the agent fails to hold.
"""

import numpy as np

from extender.colocation.node_usage import NodeUsage
from extender.colocation.thresholds import NodeThresholds
from extender.index.node_table import NodeTable
from extender.model.colocation import LEAST_BATCH_SHARE, ColocationConfig
from extender.model.telemetry import Operator, Threshold
from extender.telemetry.readings import Floats, Mask, Reading
from extender.telemetry.thresholds import ThresholdState

_ABOVE = 2.0
"""A level that is above `evict`."""
_SLACK = 0.05
"""The part of a node by which its mean CPU use may exceed what the agent allows."""
_AT_QUOTA = 0.8
"""Batch pods that use less of their quota than this are idle, and not starved."""


class PressureDetector:
    """The pressure on every node. Its rules read a level that is 0 at `lend` and 1 at `evict`."""

    def __init__(
        self,
        table: NodeTable,
        usage: NodeUsage,
        thresholds: NodeThresholds,
        config: ColocationConfig,
    ) -> None:
        self.under_pressure = table.new_column(False, np.bool_, 2)
        """By resource: pressure has lasted long enough, on readings that are fit to evict on."""
        self.starved = table.new_column(False, np.bool_)
        """The pressure on CPU is that batch pods get too little of it."""
        self.batch_quota = table.new_column(0, np.float64)
        """The millicores that the agent leaves to batch pods."""
        self._load, self._usage, self._thresholds = table.load, usage, thresholds
        self._starved_share = config.starved_share

        def lasting(seconds: float) -> ThresholdState:
            rule = Threshold("", Operator.GREATER, 1, hold_seconds=seconds)
            return ThresholdState(table, rule, strict=True)

        closing = Threshold("", Operator.GREATER, 1, 0, clear_seconds=config.cooldown_seconds)
        self.closed = ThresholdState(table, closing, strict=False)
        """Violated while a node is under pressure or cooling down."""
        self._above = [lasting(config.pressure_seconds) for _ in range(2)]
        self._starving = lasting(config.starved_seconds)
        # When a node's `evict` falls, its mean use follows only over the span of the average.
        self._unthrottled = lasting(config.average_seconds + config.pressure_seconds)

    def update(self, known: Mask) -> None:
        """Take in the current readings, which the `known` rows have."""
        usage, thresholds, pressed = self._usage, self._thresholds, self.under_pressure.values
        at, reliable = np.where(known, usage.at.values, np.nan), usage.reliable.values & known

        def follow(rule: ThresholdState, levels: Floats) -> Mask:
            own = np.where(known, levels, np.nan)
            rule.update(Reading(own, own, at, reliable), keep_inherited=False)
            return rule.confirmed

        lend, has_agent = thresholds.lend.values[known], thresholds.has_agent.values
        levels = np.zeros(pressed.shape)
        shares = usage.total.values[known] / usage.size.values[known]
        levels[known] = np.round((shares - lend) / (thresholds.evict.values[known] - lend), 9)
        levels[has_agent, 0] = 0
        for each, rule in enumerate(self._above):
            pressed[:, each] = follow(rule, levels[:, each])
        pressed[:, 1] |= thresholds.yields_memory.values & reliable & (levels[:, 1] > 1)
        if usage.includes_cache:
            pressed[:, 1] = False

        starving, unthrottled = self._throttling_faults()
        self.starved.values = follow(self._starving, np.where(has_agent & starving, _ABOVE, 0))
        failing = self.starved.values | follow(
            self._unthrottled, np.where(has_agent & unthrottled, _ABOVE, 0)
        )
        pressed[failing, 0], levels[failing, 0] = True, _ABOVE
        follow(self.closed, levels.max(axis=1))

    def _throttling_faults(self) -> tuple[Mask, Mask]:
        """Mark the nodes whose batch pods get too little CPU, and those where they get too much."""
        usage = self._usage
        size, total, most_service, least_service = (
            each.values[:, 0]
            for each in (usage.size, usage.total, usage.service, usage.least_service)
        )
        ceiling = self._thresholds.evict.values[:, 0] * size
        least = ceiling * LEAST_BATCH_SHARE
        self.batch_quota.values = quota = np.fmax(ceiling - most_service, least)
        starving = (quota < self._load.borrowed.values[:, 0] * self._starved_share) & (
            total - most_service >= quota * _AT_QUOTA
        )
        return starving, total > np.maximum(ceiling, least_service + least) + size * _SLACK
