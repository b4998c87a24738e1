"""Which nodes violate a rule, given its hold time and hysteresis.

Telemetry policies and node pressure both keep a `ThresholdState` for each rule, and update it with
each reading. Time is that of the samples, and not the clock's. So a stuck exporter, whose one
sample is read again and again, never satisfies a hold time.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import NodeTable
from extender.model.telemetry import Operator, Strategy, Threshold
from extender.telemetry.readings import Mask, Reading


class ThresholdState:
    """One rule's state on every node."""

    def __init__(self, table: NodeTable, rule: Threshold, *, strict: bool) -> None:
        """A `strict` rule is violated only after an unbroken run of reliable readings.

        Its violation also ends when the readings expire.
        """
        self.rule = rule
        self.violated: Mask = np.zeros(0, np.bool_)
        """The rows in violation. This and the next two are as of the last `update`."""
        self.confirmed: Mask = self.violated
        """The hold time has passed, and a reliable reading is still past the target."""
        self.suspect: Mask = self.violated
        """Not reliably known to have been clear for as long as the hold time."""
        self._strict = strict
        self._set, self._inherited = (table.new_column(False, np.bool_) for _ in range(2))
        self._contrary_since = table.new_column(np.nan, np.float64)
        """Since when the samples have disagreed with `_set`, or NaN."""
        self._clear_since = table.new_column(np.nan, np.float64)

    def inherit(self, violated: Mask, previous: "ThresholdState | None") -> None:
        """Count rows as violated until they clear, though not as confirmed.

        `previous` is the state of the same rule before it was edited.
        """
        self._inherited.values[:] = violated
        if previous:
            self._inherited.values |= previous._inherited.values
            if self._strict:
                self._inherited.values |= previous._set.values
            else:
                self._set.values |= previous._set.values

    def assume(self, row: int | slice | NDArray[np.int32], *, violated: bool) -> None:
        """Set rows as violated or not, with no hold time, as when state is restored."""
        self._set.values[row] = violated

    def update(self, reading: Reading, *, keep_inherited: bool) -> None:
        """Take in a reading. With `keep_inherited`, inherited violations outlast a lack of one."""
        rule, was, since = self.rule, self._set.values, self._contrary_since.values
        known, past = reading.known, _is_true(rule, rule.target, reading)
        uncleared = _is_true(rule, rule.clears_at, reading)
        violating = past & reading.reliable if self._strict else past
        contrary = known & np.where(was, ~uncleared, violating)
        since[:] = np.where(contrary, np.fmin(since, reading.at), np.nan)
        flips = reading.at - since >= np.where(was, rule.clear_seconds, rule.hold_seconds)
        if self._strict:
            flips |= was & ~known
        was ^= flips
        since[flips] = np.nan
        self._inherited.values &= ~was & np.where(known, uncleared, keep_inherited)
        self.violated = (was & known) | self._inherited.values
        self.confirmed = was & past & reading.reliable
        clear_since = self._clear_since.values
        clear_since[:] = np.where(
            reading.reliable & ~uncleared, np.fmin(clear_since, reading.at), np.nan
        )
        self.suspect = self.violated | ~(reading.at - clear_since >= rule.hold_seconds)


def combined(strategy: Strategy, masks: Iterable[Mask], rows: int) -> Mask:
    """Combine the masks of a strategy's rules by its any-of or all-of."""
    every = np.array(list(masks), np.bool_).reshape(len(strategy.rules), rows)
    return np.asarray(
        every.all(axis=0) if strategy.all_of and strategy.rules else every.any(axis=0)
    )


def _is_true(rule: Threshold, target: float, reading: Reading) -> Mask:
    """Compare a reading with a target. For a node with several series, one is enough."""
    if rule.operator is Operator.GREATER:
        return reading.high > target
    if rule.operator is Operator.LESS:
        return reading.low < target
    return np.asarray((reading.low == target) | (reading.high == target))
