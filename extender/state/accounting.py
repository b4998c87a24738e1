"""The ledger of GPU time, and what the engine keeps in order to count into it."""

from dataclasses import dataclass, field

from extender.accounting.ledger import Ledger
from extender.accounting.records import Account, DayUsage
from extender.model.caches import bounded_cache
from extender.state.timers import Interval


@dataclass(slots=True)
class Accounting:
    """Times are Unix times."""

    ledger: Ledger = field(default_factory=Ledger)
    is_on: bool = True
    """A replay, whose time is not real, counts nothing."""
    awaits_records: bool = False
    """There may be stored usage, and it has never been read."""
    is_counting: bool = False
    """This replica has taken over the count."""
    watched_since: float = 0
    """When the pods were first listed, or 0 until then."""
    unwatched_since: float = 0
    """Since when the watch of pods has not been live, or 0 if it is."""
    since_start: DayUsage = field(default_factory=DayUsage)
    """What this replica has counted, by Queue and model alone."""
    last_end: float = 0
    """When the last run ended."""
    review: Interval = field(default_factory=lambda: Interval(1))

    @staticmethod
    @bounded_cache(4096)
    def shared(account: Account) -> Account:
        """Return one object for equal accounts, as there is a run for each pod."""
        return account
