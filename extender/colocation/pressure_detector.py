"""Decides which nodes are under pressure, and so must lend nothing and lose batch pods.

A node is under pressure once its use is above `evict`. Where the agent throttles, CPU use rests at
`evict` by design. There it takes batch pods that stay starved, pods that the agent cannot throttle,
or more batch use than a working agent could have allowed.
"""

import numpy as np

from extender.colocation.node_pods import NodePods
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
_AT_QUOTA = 0.9
"""Batch pods that use less of their quota than this are idle, and not starved."""


class PressureDetector:
    """The pressure on every node. Its rules read a level that is 0 at `lend` and 1 at `evict`."""

    def __init__(
        self,
        table: NodeTable,
        usage: NodeUsage,
        node_pods: NodePods,
        thresholds: NodeThresholds,
        config: ColocationConfig,
    ) -> None:
        self.under_pressure = table.new_column(False, np.bool_, 2)
        """By resource: pressure has lasted long enough, on readings that are fit to evict on."""
        self.starved = table.new_column(False, np.bool_)
        """The pressure on CPU is that batch pods get too little of it."""
        self.agent_fails = table.new_column(False, np.bool_)
        """It is that they get more than a working agent would allow."""
        self.batch_quota = table.new_column(0, np.float64)
        """The millicores that the agent leaves to batch pods."""
        self._node_pods, self._usage, self._thresholds = node_pods, usage, thresholds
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
        self._failing = lasting(config.average_seconds + config.pressure_seconds)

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
        starving, failing, overloaded = self._throttling_faults()
        levels[has_agent, 0] = np.where(overloaded, _ABOVE, 0)[has_agent]
        for each, rule in enumerate(self._above):
            pressed[:, each] = follow(rule, levels[:, each])
        pressed[:, 1] |= thresholds.yields_memory.values & reliable & (levels[:, 1] > 1)
        if usage.includes_cache:
            pressed[:, 1] = False

        for faults, rule, confirmed in (
            (starving, self._starving, self.starved),
            (failing, self._failing, self.agent_fails),
        ):
            confirmed.values = follow(rule, np.where(has_agent & faults, _ABOVE, 0))
            pressed[confirmed.values, 0], levels[confirmed.values, 0] = True, _ABOVE
        follow(self.closed, levels.max(axis=1))

    def _throttling_faults(self) -> tuple[Mask, Mask, Mask]:
        """Mark where throttled pods get too little, where too much, and where others overload."""
        usage = self._usage
        size, total, most_service, least_service = (
            each.values[:, 0]
            for each in (usage.size, usage.total, usage.service, usage.least_service)
        )
        ceiling = self._thresholds.evict.values[:, 0] * size
        least = ceiling * LEAST_BATCH_SHARE
        self.batch_quota.values = quota = np.fmax(ceiling - most_service, least)
        # Throttled pods get equal shares of their requests, and no other pod has a higher one.
        is_at_quota = total - most_service >= quota * _AT_QUOTA
        starving = is_at_quota & (usage.highest_share.values[:, 0] < self._starved_share)
        # The readings are means. Batch pods get most if the services use all or nothing in turn.
        most = ceiling - (ceiling - least) * least_service / size.clip(1)
        failing = total - least_service > most + size * _SLACK
        overloaded = (self._node_pods.unthrottled.values > 0) & (total > ceiling + size * _SLACK)
        return starving, failing, overloaded
