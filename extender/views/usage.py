"""The GPU time that has been counted, as `Scheduler.usage`."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType

from extender.accounting.ledger import OpenRecord
from extender.accounting.records import Account, DayUsage, GpuTime
from extender.state.state import SchedulerState


class UsageView:
    """The ledger. Times are Unix times, and a day is its number since 1970."""

    def __init__(self, state: SchedulerState) -> None:
        self._accounting = state.accounting

    @property
    def is_counting(self) -> bool:
        return self._accounting.is_counting

    @property
    def since(self) -> float:
        """When counting first began."""
        return self._accounting.ledger.since

    @property
    def counted_until(self) -> float:
        return self._accounting.ledger.counted_until

    @property
    def last_end(self) -> float:
        return self._accounting.last_end

    @property
    def closed_days(self) -> Mapping[int, bytes]:
        return MappingProxyType(self._accounting.ledger.closed)

    @property
    def since_start(self) -> Mapping[Account, GpuTime]:
        """What this replica has counted, by Queue and model."""
        return MappingProxyType(self._accounting.since_start.accounts)

    def record(self) -> OpenRecord:
        return self._accounting.ledger.record()

    def days(self, wanted: range) -> Iterator[tuple[int, DayUsage]]:
        return self._accounting.ledger.days(wanted)
