"""The queue names whose pods count as borrowers, since no Queue of that name is ready.

Such pods are *orphans*: their Queue is gone or broken, or they name none and `default` does not
exist. A name gets a grace period first, as its Queue may be a moment away: it is being created
again, or the tree is being applied piece by piece.
"""

from collections.abc import Set

GRACE_SECONDS = 10


class Orphans:
    """The names that are past their grace period, and the timers of the others."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._unready_since: dict[str, float] = {}

    def restart_grace(self) -> None:
        """Begin again the grace periods that have not ended."""
        self._unready_since.clear()

    def forget(self, ready: Set[str]) -> None:
        self.names -= ready
        for name in self._unready_since.keys() & ready:
            del self._unready_since[name]

    def review(self, unready: Set[str], now: float, grace_seconds: float) -> bool:
        """Take in the names that have no ready Queue, and say whether any grace has now ended."""
        self.names &= unready
        since = {name: self._unready_since.get(name, now) for name in unready - self.names}
        ended = {name for name, at in since.items() if now >= at + grace_seconds}
        self._unready_since = since
        self.names |= ended
        return bool(ended)
