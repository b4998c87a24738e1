"""When each user last had a job started in each queue. Whoever has waited longest goes next.

Nothing is stored: a restarted Berth goes by when each user's pods started.
"""

from extender.model.queue import DEFAULT_QUEUE

_MAX_USERS = 20_000
_TICKS_PER_SECOND = 1_000_000


class UserTurns:
    """Each user's last turn, as a number that rises with time. 0 is for one who has had none."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], int] = {}
        """By queue and user. The one that was set longest ago is first."""
        self._latest = 0

    def last(self, queue: str, user: str) -> int:
        return self._last.get((queue or DEFAULT_QUEUE, user), 0)

    def take(self, queue: str, user: str, unix_time: float) -> None:
        """Give a user a turn that is later than any other, even within one instant."""
        self._set(queue, user, max(int(unix_time * _TICKS_PER_SECOND), self._latest + 1))

    def recall(self, queue: str, user: str, unix_time: int) -> None:
        """Count the start of a pod that an earlier Berth placed."""
        if (turn := unix_time * _TICKS_PER_SECOND) > self.last(queue, user):
            self._set(queue, user, turn)

    def _set(self, queue: str, user: str, turn: int) -> None:
        self._last.pop(key := (queue or DEFAULT_QUEUE, user), None)
        self._last[key], self._latest = turn, max(turn, self._latest)
        if len(self._last) > _MAX_USERS:
            del self._last[next(iter(self._last))]
