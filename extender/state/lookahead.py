"""The lone pods that kube-scheduler has yet to bring to `/filter`, in the order that it will."""

import math
from collections import OrderedDict

from extender.state.pods import PendingPod

_LEAST_BACKLOG = 8
"""With fewer, kube-scheduler would be done before a nomination reached it."""
MOST_AHEAD, BATCH = 128, 32
_ACTIVE_SECONDS, _PAUSE_SECONDS = 2, 5


class LookaheadQueue:
    """A copy of kube-scheduler's active queue, from which `plan_ahead` takes pods."""

    def __init__(self) -> None:
        self.held: set[str] = set()
        """The pods that were given a hold ahead of /filter."""
        self.is_blocked = False
        """The first pod is left to /filter, and none behind it may take what it might need."""
        self.nominees: set[str] = set()
        """Every waiting pod that Berth has nominated, in a gang or not."""
        self.filtered_at = -math.inf
        """When `/filter` last had a pod."""
        self._busy_since = -math.inf
        self._lines: dict[int, OrderedDict[str, PendingPod]] = {}
        self._priorities: dict[str, int] = {}

    def add(self, pending: PendingPod) -> None:
        uid, priority = pending.pod.uid, pending.pod.stated_priority
        if not (uid in self._priorities or uid in self.held):
            self._priorities[uid] = priority
            self._lines.setdefault(priority, OrderedDict())[uid] = pending

    def remove(self, uid: str) -> None:
        self.held.discard(uid)
        if (priority := self._priorities.pop(uid, None)) is not None:
            self.is_blocked = False
            del self._lines[priority][uid]
            if not self._lines[priority]:
                del self._lines[priority]

    def note_arrival(self, uid: str, now: float) -> None:
        """Follow a /filter call. If it is for a pod behind the one that blocks, skip that one."""
        if self.is_blocked and uid in self._priorities and (first := self.first()):
            self.remove(first.pod.uid)
        self.remove(uid)
        if now - self.filtered_at > _PAUSE_SECONDS:
            self._busy_since = now
        self.filtered_at = now

    def has_been_busy(self, since: float, now: float) -> bool:
        """Say whether kube-scheduler has brought pods all the time, so that it may be behind."""
        return max(self._busy_since - since, now - self.filtered_at) <= _PAUSE_SECONDS

    def is_due(self, now: float) -> bool:
        """Say whether enough pods wait for a kube-scheduler that is at work."""
        if self.is_blocked or not self._lines or now - self.filtered_at >= _ACTIVE_SECONDS:
            return False
        backed_up = len(self._priorities) + len(self.held) >= _LEAST_BACKLOG
        return backed_up and len(self.held) + BATCH <= MOST_AHEAD

    def first(self) -> PendingPod | None:
        return next(iter(self._lines[max(self._lines)].values())) if self._lines else None
