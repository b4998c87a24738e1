"""What nodes lend to batch pods, as `Scheduler.colocation`."""

from collections import Counter
from typing import NamedTuple

from extender.model.colocation import BatchResources, LendingPool, LendingReason
from extender.model.telemetry import PollErrorCause
from extender.state.state import SchedulerState


class LendingTotals(NamedTuple):
    """Lending across the cluster. Amounts are millicores, then bytes."""

    nodes: dict[LendingReason, int]
    """How many nodes of the pools are in each state."""
    lendable: list[float]
    borrowed: list[float]
    throttled_nodes: int


class ColocationView:
    """The state of lending. Every method also answers while co-location is off."""

    def __init__(self, state: SchedulerState) -> None:
        self._state, self._lending = state, state.lending

    @property
    def has_pools(self) -> bool:
        return bool(self._lending and self._lending.config.pools)

    @property
    def has_forecasts(self) -> bool:
        return bool(self._lending and self._lending.forecast)

    def empty_pools(self) -> list[LendingPool]:
        if self._lending is None:
            return []
        pools, in_use = self._lending.config.pools, self._lending.pool.values
        return [pool for number, pool in enumerate(pools) if number not in in_use]

    def usage_errors(self) -> dict[PollErrorCause, str]:
        """Return what was wrong with the last poll of the nodes' use."""
        return dict(self._lending.node_usage.errors) if self._lending else {}

    def updates_due(self, now: float, most: int) -> list[BatchResources]:
        """Return the node statuses to write. Report each to `Scheduler.node_resources_written`."""
        return self._state.batch_resources.due(now, most)

    def totals(self) -> LendingTotals | None:
        if self._lending is None:
            return None
        load, counts = self._state.index.table.load, Counter(self._lending.reason.values.tolist())
        measured = load.size.values[:, 0] > 0
        return LendingTotals(
            {each: counts[each] for each in LendingReason if each is not LendingReason.NONE},
            load.lendable.values[measured].sum(axis=0, dtype=float).tolist(),
            load.borrowed.values.sum(axis=0, dtype=float).tolist(),
            int(self._lending.oversubscribed.values.sum()),
        )
